# From the repository's root: docker build -f deploy/Dockerfile -t leveret .
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
COPY . /source
RUN python -m venv --without-pip /opt/leveret \
    && python -m venv /opt/installer \
    && /opt/installer/bin/pip --python /opt/leveret/bin/python install --quiet --no-cache-dir \
        --constraint /source/requirements.lock /source \
    && cp /source/deploy/*.py /opt/leveret/

FROM ${BASE}
RUN useradd --uid 10001 --home-dir /var/lib/leveret --shell /usr/sbin/nologin leveret \
    && install -d -o leveret -g leveret -m 700 /var/lib/leveret /etc/leveret
COPY --from=build /opt/leveret /opt/leveret
ENV PATH=/opt/leveret/bin:$PATH LEVERET_HOST=0.0.0.0 LEVERET_DATA_DIR=/var/lib/leveret
USER 10001
VOLUME /var/lib/leveret
# gRPC, AMQP, HTTP, STOMP, peers
EXPOSE 7672 5672 15672 61613 25672
HEALTHCHECK --interval=5s --timeout=10s --start-period=60s CMD ["python", "/opt/leveret/healthcheck.py"]
ENTRYPOINT ["leveret"]
CMD ["serve"]
