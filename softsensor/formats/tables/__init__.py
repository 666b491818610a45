"""CSV, Excel and Parquet files, read into columns of numbers, times and text."""
