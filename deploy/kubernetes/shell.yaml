# A pod that sees what the tasks see: for loading data, and for history, status, rollback and prune.
# Its fsGroup also makes new volumes writable for the image's user, where the storage class allows.
apiVersion: v1
kind: Pod
metadata:
  name: showtell-shell
  labels:
    sidecar.istio.io/inject: "false"
spec:
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
  containers:
    - name: shell
      image: showtell:latest # the same as kubeflow.image
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      command: [sleep, infinity]
      env:
        - name: SHOWTELL_MYSQL_PASSWORD
          valueFrom:
            secretKeyRef:
              name: showtell
              key: mysql-password
      volumeMounts:
        - name: home
          mountPath: /showtell
        - name: data
          mountPath: /data
  volumes:
    - name: home
      persistentVolumeClaim:
        claimName: showtell-home
    - name: data
      persistentVolumeClaim:
        claimName: showtell-data
