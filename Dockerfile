FROM python:3.11-slim

ARG EXTRAS=airflow,celery,mysql,s3
ENV AIRFLOW_HOME=/opt/airflow HOME=/opt/airflow USER=airflow PIP_NO_CACHE_DIR=1

# The dependencies come first, so that an edit to the code does not install them again.
COPY pyproject.toml README.md requirements.txt /source/
RUN mkdir /source/churn_pipeline && touch /source/churn_pipeline/__init__.py \
    && pip install --constraint /source/requirements.txt "/source[${EXTRAS}]"
COPY churn_pipeline /source/churn_pipeline
# Containers run as the host's user, in group 0, so that they can write to the workspace.
RUN pip install --no-deps --force-reinstall /source \
    && install -d -m 775 /opt/airflow /opt/airflow/logs

WORKDIR /opt/airflow
