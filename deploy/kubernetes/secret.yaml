# A template of the secret. Fill in a copy outside version control, or use `kubectl create secret` as
# docs/kubeflow.md does. MySQL does not start while the password is empty.
apiVersion: v1
kind: Secret
metadata:
  name: showtell
stringData:
  mysql-password: ""
  webhook-url: ""
  server-token: "" # for server.yaml, which does not start while it is empty
