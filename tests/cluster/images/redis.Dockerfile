# Stands in for the official Redis image, so that the tests need no registry.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
RUN apt-get -qq update && apt-get -qq install --no-install-recommends redis-server \
    && rm -r /var/lib/apt/lists
