"""`python -m tf_gym` is the `tf-gym` command."""

from tf_gym.cli.main import main

if __name__ == "__main__":
    main()
