# The MySQL database that holds the pipeline's metadata. Kubeflow's own database is not used.
apiVersion: v1
kind: Service
metadata:
  name: showtell-mysql
spec:
  selector:
    app: showtell-mysql
  ports:
    - name: tcp-mysql
      port: 3306
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: showtell-mysql
spec:
  serviceName: showtell-mysql
  selector:
    matchLabels:
      app: showtell-mysql
  template:
    metadata:
      labels:
        app: showtell-mysql
        # The tasks have no Istio sidecar. If MySQL had one, it would refuse their connections.
        sidecar.istio.io/inject: "false"
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 999 # the image's user `mysql`
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: mysql
          image: docker.io/library/mysql:8.4
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          args:
            # ML Metadata cannot log in with MySQL's default, caching_sha2_password.
            - --mysql-native-password=ON
            - --authentication-policy=mysql_native_password
          env:
            - name: MYSQL_RANDOM_ROOT_PASSWORD
              value: "yes"
            - name: MYSQL_DATABASE
              value: showtell
            - name: MYSQL_USER
              value: showtell
            - name: MYSQL_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: showtell
                  key: mysql-password
          ports:
            - containerPort: 3306
          readinessProbe:
            tcpSocket:
              port: 3306
          resources:
            requests:
              cpu: 250m
              memory: 1Gi
          volumeMounts:
            - name: data
              mountPath: /var/lib/mysql
              subPath: mysql # MySQL refuses a folder that holds lost+found
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
