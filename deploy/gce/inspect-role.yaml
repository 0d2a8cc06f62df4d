# gcloud iam roles create ccmkit.inspect --project=PROJECT --file=inspect-role.yaml
title: ccmkit inspect
description: Reads instances, routes and disks, and changes nothing.
stage: GA
includedPermissions:
  - compute.disks.get
  - compute.disks.list
  - compute.instances.get
  - compute.instances.list
  - compute.projects.get
  - compute.routes.list
  - compute.zoneOperations.list
