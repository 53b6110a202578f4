# Stand-ins for the images that kind and the project would pull, and last the node itself.
# local-kind adds conda-forge's programs to each afterwards.
FROM localhost/debian AS base
# No package may start a service.
RUN printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d && chmod +x /usr/sbin/policy-rc.d
ENV PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin

# The venv gives python and pip the paths that they have in python:3.13-slim.
FROM base AS python
RUN apt-get -qq update && apt-get -qq install --no-install-recommends python3-venv >/dev/null \
    && python3 -m venv /usr/local && apt-get clean && rm -r /var/lib/apt/lists/*
CMD ["python3"]

FROM base AS unpacked
RUN apt-get -qq update && apt-get -qq -o APT::Sandbox::User=root download catatonit etcd-server \
        docker-registry \
    && for deb in *.deb; do dpkg -x "$deb" /unpacked; done

FROM scratch AS pause
COPY --from=unpacked /unpacked/usr/bin/catatonit /
USER 65535
ENTRYPOINT ["/catatonit", "-P"]

FROM base AS etcd
COPY --from=unpacked /unpacked/usr/bin/etcd /usr/bin/
COPY etcd /usr/local/bin/

FROM base AS registry
COPY --from=unpacked /unpacked/usr/bin/docker-registry /usr/bin/
RUN echo '{version: 0.1, storage: {filesystem: {rootdirectory: /data}}, http: {addr: ":5000"}}' >/config.yml
ENTRYPOINT ["docker-registry", "serve", "/config.yml"]

FROM base AS kube-proxy
RUN apt-get -qq update && apt-get -qq install --no-install-recommends iptables >/dev/null \
    && apt-get clean && rm -r /var/lib/apt/lists/*

# conda-forge's CoreDNS is too old for kubeadm's Corefile, so the pod's arguments are ignored.
FROM base AS coredns
COPY Corefile /
ENTRYPOINT ["sh", "-c", "exec coredns -conf /Corefile"]

FROM base AS node
# No udev, and none of the units that a machine starts at boot.
RUN apt-get -qq update && apt-get -qq install --no-install-recommends systemd containerd runc \
        iptables iproute2 jq containernetworking-plugins procps >/dev/null \
    && apt-get clean && rm -r /var/lib/apt/lists/* /etc/machine-id \
    && rm -r /etc/systemd/system/*.wants /usr/lib/systemd/system/*.wants
COPY node /
ARG K8S
ARG REGISTRY
RUN echo "v$K8S" >/kind/version \
    && for name in registry.k8s.io docker.io "$REGISTRY"; do \
        mkdir -p "/etc/containerd/certs.d/$name" \
        && printf 'server = "http://%s"\n[host]\n' "$REGISTRY" \
            >"/etc/containerd/certs.d/$name/hosts.toml"; done \
    && mkdir -p /etc/kubernetes/manifests /etc/cni/net.d \
    && mkdir -p -m 777 $(seq -f /var/volumes/%g 0 199) \
    && systemctl mask systemd-remount-fs.service \
    && systemctl add-wants multi-user.target systemd-journald.service containerd.service \
        kubelet.service volumes.service
ENV container=docker
STOPSIGNAL SIGRTMIN+3
ENTRYPOINT ["boot"]
