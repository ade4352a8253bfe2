# The only copy of the journal's oldest events. Any worker may write it, so all must share it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: mendloop-archive
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 20Gi
