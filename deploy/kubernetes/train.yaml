# One run on two machines. Pod 0 is the chief and runs every step; pod 1 joins it for training.
# A pod that dies is replaced, and training goes on from the last checkpoint.
apiVersion: v1
kind: Service
metadata:
  name: showtell-train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: showtell-train}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: showtell-train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 6
  template:
    metadata:
      labels:
        sidecar.istio.io/inject: "false"
    spec:
      subdomain: showtell-train
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: train
          image: showtell:gpu
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          args:
            - run
            - --data=/data/photos
            - --home=/showtell/machines # a separate home, because the Kubeflow home uses MySQL
            - --set=machines=[showtell-train-0.showtell-train:2222, showtell-train-1.showtell-train:2222]
          env:
            - {name: HF_HUB_CACHE, value: /showtell/model-hub} # every machine reads the weights here
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {nvidia.com/gpu: 1} # a pod that cannot use it fails
          volumeMounts:
            - {name: home, mountPath: /showtell}
            - {name: data, mountPath: /data}
            - {name: shared-memory, mountPath: /dev/shm} # NCCL needs more than a pod's 64 MB
      volumes:
        - name: shared-memory
          emptyDir: {medium: Memory}
        - name: home
          persistentVolumeClaim: {claimName: showtell-home}
        - name: data
          persistentVolumeClaim: {claimName: showtell-data}
