package cli

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/ccmkit/ccmkit/internal/cidr"
)

// Cloud says which provider to open.
type Cloud struct {
	// Name is the value of --cloud-provider.
	Name string
	// ConfigFile is the value of --cloud-config. Empty leaves every setting to the
	// cloud SDK's own search.
	ConfigFile string
	// ClusterName is the value of --cluster-name.
	ClusterName string
}

// CheckProvider checks the value of --cloud-provider.
func CheckProvider(name string, known []string) error {
	switch names := strings.Join(known, ", "); {
	case name == "":
		return fmt.Errorf("--cloud-provider is missing; use one of %s", names)
	case !slices.Contains(known, name):
		return fmt.Errorf("--cloud-provider is %q; use one of %s", name, names)
	}
	return nil
}

// ClusterCIDRs reads the values of --cluster-cidr, each of which is a list.
func ClusterCIDRs(lists []string) ([]netip.Prefix, error) {
	var all []netip.Prefix
	for _, list := range lists {
		cidrs, err := cidr.ParseList(list)
		if err != nil {
			return nil, fmt.Errorf("--cluster-cidr: %w", err)
		}
		all = append(all, cidrs...)
	}
	return all, nil
}
