"""What an operator check and its readers share: the records, and how a result is judged."""
