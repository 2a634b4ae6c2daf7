# A worker for the application in this folder. It also has the `threadline` command, which serves the web page.
FROM python:3.12.12-slim-bookworm AS build
RUN python -m venv /opt/venv
COPY . /source
RUN /opt/venv/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[postgres,encryption,search,oidc,ag-ui]"

FROM python:3.12.12-slim-bookworm
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1 THREADLINE_HOME=/data
RUN useradd --uid 1000 --create-home threadline && install -d -o threadline /data
COPY --from=build /opt/venv /opt/venv
WORKDIR /app
COPY workflows workflows
COPY activities activities
COPY worker.py starter.py ./
USER threadline
CMD ["threadline", "worker", "worker.py"]
