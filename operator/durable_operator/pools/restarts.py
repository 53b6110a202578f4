"""The changes to a Deployment's pod template with which other programs restart its pods.

`kubectl rollout restart`, the Vault Secrets Operator and most others set an annotation, each under
a name of its own. Reloader sets an annotation or a variable. If the operator removed one of these,
Kubernetes would go back to the old pods, which still have the old secret.
"""

import json
from collections.abc import Collection
from hashlib import sha256

from durable_operator.model.objects import Deployment, Json


def restart_patch(live: Deployment, manifest: Json, dropped: Collection[str] = ()) -> Json:
    """Those changes, as a patch to the manifest's template. What the manifest sets is left out.

    `dropped` names annotations that the operator itself had set, from an earlier spec.
    """
    template = manifest["spec"]["template"]
    ours = {*template["metadata"]["annotations"], *dropped}
    annotations = {name: value for name, value in live.annotations.items() if name not in ours}
    containers = []
    for container in template["spec"]["containers"]:
        names = {each["name"] for each in container.get("env") or ()}
        variables = live.reloader_variables.get(container["name"], {})
        env = [{"name": k, "value": v} for k, v in variables.items() if k not in names]
        if env:
            containers.append({"name": container["name"], "env": env})
    return {"metadata": {"annotations": annotations}, "spec": {"containers": containers}}


def restart_digest(live: Deployment, manifest: Json) -> str:
    """It changes each time that the Deployment is restarted."""
    text = json.dumps(restart_patch(live, manifest), sort_keys=True)
    return sha256(text.encode()).hexdigest()[:16]
