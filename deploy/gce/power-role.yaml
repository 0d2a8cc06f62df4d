# gcloud iam roles create ccmkit.power --project=PROJECT --file=power-role.yaml
#
# A role has no scope of its own. Bind this one to the cluster's instances alone,
# here those in ZONE whose names start with PREFIX:
#
# gcloud projects add-iam-policy-binding PROJECT --member=MEMBER --role=projects/PROJECT/roles/ccmkit.power \
#   --condition='title=cluster-nodes,expression=resource.name.startsWith("projects/PROJECT/zones/ZONE/instances/PREFIX")'
title: ccmkit power
description: Stops the machines of silent Nodes.
stage: GA
includedPermissions:
  - compute.instances.get
  - compute.instances.stop
