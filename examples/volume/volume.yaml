# On a cloud, use a type such as aws-ebs, gcp-pd or k8s-pvc, and add a `size`.
name: cache
type: folder
infra: local
