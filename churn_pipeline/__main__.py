from churn_pipeline.cli.app import app

app()
