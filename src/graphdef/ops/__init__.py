"""The built-in rules: one module for each family of ops, with the rules of each op side by side."""
