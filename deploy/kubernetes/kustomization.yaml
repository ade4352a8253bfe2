# Workers for one mendloop namespace, against a Redis of your own. They need a secret first:
#
#   kubectl create secret generic mendloop-worker --from-env-file deploy/secrets/default.worker.env
#   kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - archive.yaml
  - workers.yaml
  - scaler.yaml
  # It needs a secret of its own, and `console` among the image's EXTRAS.
  # - console.yaml
images:
  # Where you pushed the image that deploy/Dockerfile builds.
  - name: mendloop
    newName: your-registry.invalid/mendloop
    newTag: your-tag
# Generated, so that a change of settings restarts every worker.
configMapGenerator:
  - name: mendloop-settings
    literals:
      - HARNESS_ARCHIVE_DIR=/var/lib/mendloop/archive
