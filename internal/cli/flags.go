package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/ccmkit/ccmkit/internal/cidr"
	"github.com/ccmkit/ccmkit/internal/ini"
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
	// Strict, for a command that deletes, makes an unknown key or a contradiction
	// in the file an error.
	Strict bool
	// Routes says that the command will list routes.
	Routes bool
	// APIServer is the way to the cluster, for a command that has one. Its clients change nothing.
	APIServer *rest.Config
}

// ReadConfig returns the content of the config file, or nil if there is none.
func (c Cloud) ReadConfig() (io.Reader, error) {
	if c.ConfigFile == "" {
		return nil, nil
	}
	content, _, err := readFile(c.ConfigFile, maxCloudConfigMiB)
	switch {
	case err != nil:
		return nil, fmt.Errorf("read --cloud-config: %w", err)
	case c.Strict:
		return ini.Strict{Reader: bytes.NewReader(content)}, nil
	}
	return bytes.NewReader(content), nil
}

// ProviderUsage describes --cloud-provider.
func ProviderUsage(known []string) string {
	return strings.TrimSuffix("the cloud, by `name`: "+strings.Join(known, ", "), ": ") + " (required)"
}

// CheckProvider checks the value of --cloud-provider. If no names are known, any passes.
func CheckProvider(name string, known []string) error {
	switch names := strings.Join(known, ", "); {
	case name == "" && len(known) == 0:
		return errors.New("--cloud-provider is missing; give the name that the manager takes")
	case name == "":
		return fmt.Errorf("--cloud-provider is missing; use one of %s", names)
	case len(known) > 0 && !slices.Contains(known, name):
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
