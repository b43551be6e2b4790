"""The scheduler id: tuning its rule, its tables and its speed."""
