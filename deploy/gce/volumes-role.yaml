# gcloud iam roles create ccmkit.volumes --project=PROJECT --file=volumes-role.yaml
title: ccmkit volume attacher
description: Attaches and detaches persistent disks.
stage: GA
includedPermissions:
  - compute.disks.get
  - compute.disks.list
  - compute.disks.use
  - compute.disks.useReadOnly
  - compute.instances.attachDisk
  - compute.instances.detachDisk
  - compute.instances.get
  - compute.instances.list
  - compute.projects.get
  - compute.zoneOperations.get
  - compute.zoneOperations.list
