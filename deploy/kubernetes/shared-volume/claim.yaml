apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
spec:
  # Name a class with atomic renames and hard links, such as one for NFS or CephFS.
  storageClassName: shared
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 1Ti }
