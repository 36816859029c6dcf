"""The DAGs and a local launcher. Only pydantic and Airflow are needed to import them."""
