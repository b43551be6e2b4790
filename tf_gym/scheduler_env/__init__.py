"""`ThunderfieldScheduler-v0`, in which the agent decides who runs, when and where."""
