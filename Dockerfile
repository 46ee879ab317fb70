FROM python:3.14-slim

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore

WORKDIR /source
COPY requirements.txt .
RUN pip install --requirement requirements.txt

COPY pyproject.toml README.md requirements-dev.txt ./
COPY backend backend
COPY worker worker
RUN pip install --constraint requirements-dev.txt ".[vision,media]"

# The home folder holds state, cached features and downloaded models.
RUN useradd --uid 1000 --create-home triage
USER 1000
WORKDIR /home/triage
ENV PYTHONUNBUFFERED=1 HF_HUB_DISABLE_TELEMETRY=1

EXPOSE 9090
CMD ["label-triage", "serve", "--host", "0.0.0.0"]
