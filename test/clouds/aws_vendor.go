package clouds

import (
	"fmt"

	"github.com/ccmkit/ccmkit/test/moto"
)

// VendorConfig returns a cloud config with which AWS's own provider needs no instance
// metadata service.
func (c *AWS) VendorConfig() string {
	return fmt.Sprintf("[Global]\nRegion = %s\nVPC = %s\nSubnetID = %s\nKubernetesClusterID = %s\n",
		moto.Region, c.vpc, c.subnet, c.cluster)
}
