# Hands these files to ../kubernetes, since kustomize reads none outside its own folder.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: nats
    files: [cluster.conf, users.conf]
