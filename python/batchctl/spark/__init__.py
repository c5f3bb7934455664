"""What `batchctl run job.py` puts around a PySpark program, so that it runs over Spark Connect.

The binary holds these files, and unpacks them as a package of another name. So they import each
other by relative names, and nothing else of `batchctl`. A module imports only those after it.

- `launcher`: runs the program as `__main__`.
- `classic`: puts the classes below where a program looks for PySpark's.
- `session`, `context`: `SparkSession` and `SQLContext`; `SparkContext`.
- `rdd`: RDDs, as DataFrames of pickled values. `broadcast`: broadcast variables.
- `shipping`: the functions and files that workers need. `origins`: the names of jobs.
- `lakehouse`: Delta's `DeltaTable`.
- `launch`: what the command line said. `refusals`: the error for what is not supported.
"""
