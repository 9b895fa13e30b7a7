# The home and the data. Tasks run side by side on any node, so both are ReadWriteMany: add a
# storageClassName if the default class cannot do that. On one node, ReadWriteOnce is enough.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: showtell-home
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 100Gi
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: showtell-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 100Gi
