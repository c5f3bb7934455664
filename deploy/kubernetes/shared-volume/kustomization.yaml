# Mounts one file system at /data on coordinators and workers.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - claim.yaml
patches:
  - target: { kind: Deployment, name: coordinator|worker }
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: any
      spec:
        template:
          spec:
            containers:
              - name: main
                volumeMounts:
                  - { name: data, mountPath: /data }
            volumes:
              - { name: data, persistentVolumeClaim: { claimName: data } }
