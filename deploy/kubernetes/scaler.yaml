# Needs KEDA, and a Prometheus that scrapes the workers. Set `serverAddress` and `fleet`.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: mendloop-worker
spec:
  scaleTargetRef:
    name: mendloop-worker
  # Never 0: the workers serve the metric that would bring them back.
  minReplicaCount: 2
  maxReplicaCount: 10
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        # Every worker reports the whole namespace's lag, hence `max`.
        query: >-
          sum(max by (stage) (mendloop_lag_jobs{fleet="default", stage=~"evaluator|review|gate"}))
        # Unfinished jobs for each worker.
        threshold: "500"
        # While Redis is away there is no figure, and that is no reason to scale down.
        ignoreNullValues: "false"
