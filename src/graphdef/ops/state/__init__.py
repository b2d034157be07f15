"""Variables, tables, queues, random numbers and files."""
