# A sweep as a KubeRay job: a CPU head, and up to eight GPU pods that come and go. Needs KubeRay 1.6 or later.
# Replace IMAGE with an image that has tcup and its `cluster` extra, and CLAIM with a ReadWriteMany volume that
# holds the corpus. Then run `kubectl apply -f examples/kuberay.yaml`.
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: first}
spec:
  # tcup cannot see maxReplicas, and pods are added only for stages that have started. So set the concurrency.
  entrypoint: >-
    tcup sweep multiwoz --set resources.gpus=1 --set concurrency=8
    --data /shared/MultiWOZ_2.1.zip --out /shared/first
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0" # the image's, which authOptions needs
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          volumes: &volumes [{name: shared, persistentVolumeClaim: {claimName: CLAIM}}]
          containers:
            - name: head
              image: IMAGE
              resources: {limits: {cpu: 8, memory: 32Gi}}
              volumeMounts: &mounts [{name: shared, mountPath: /shared}]
              env: &env
                # A stage that asked for no GPU then sees none.
                - {name: RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO, value: "1"}
                # A job that is stopped gets time to reach a checkpoint.
                - {name: RAY_JOB_STOP_WAIT_TIME_S, value: "60"}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            volumes: *volumes
            containers:
              - name: worker
                image: IMAGE
                resources: {limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}}
                volumeMounts: *mounts
                env: *env
