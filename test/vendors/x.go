package vendors

import _ "k8s.io/cloud-provider-aws/pkg/providers/v1"
