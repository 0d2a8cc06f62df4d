# gcloud iam roles create ccmkit.controller --project=PROJECT --file=controller-role.yaml
title: ccmkit controller manager
description: Initializes and deletes Nodes, and routes their Pod CIDRs.
stage: GA
includedPermissions:
  - compute.globalOperations.get
  - compute.instances.get
  - compute.instances.list
  - compute.instances.use
  - compute.networks.updatePolicy
  - compute.projects.get
  - compute.routes.create
  - compute.routes.delete
  - compute.routes.get
  - compute.routes.list
  - compute.zoneOperations.list
