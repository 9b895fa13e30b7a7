# `showtell serve` on the home's serving/ folder. Every pod follows pushes and rollbacks by itself.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: showtell-server
spec:
  replicas: 2
  selector:
    matchLabels: {app: showtell-server}
  template:
    metadata:
      labels: {app: showtell-server}
    spec:
      # Long enough for the preStop pause, an upload (60 s) and the wait in the queue (30 s).
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: showtell:serve
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          args: [serve, --host, 0.0.0.0, --model, /showtell/serving]
          env:
            - name: SHOWTELL_TOKEN
              valueFrom:
                secretKeyRef: {name: showtell, key: server-token}
          ports:
            - {name: http, containerPort: 8501}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6 # loading a model can keep Python busy
          lifecycle:
            preStop: # until the Service has stopped sending requests here
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: "2", memory: 6Gi} # two models are held during a push
            limits: {memory: 6Gi}
          volumeMounts:
            - {name: home, mountPath: /showtell, readOnly: true}
      volumes:
        - name: home
          persistentVolumeClaim: {claimName: showtell-home, readOnly: true}
---
apiVersion: v1
kind: Service
metadata:
  name: showtell-server
spec:
  selector: {app: showtell-server}
  ports:
    - {name: http, port: 8501, targetPort: http}
