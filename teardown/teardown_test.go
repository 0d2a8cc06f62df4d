package teardown_test

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/teardown"
)

func TestNewRefusesBadOptions(t *testing.T) {
	withCIDR := func(cidr netip.Prefix) teardown.Options {
		return teardown.Options{ClusterName: "prod", ClusterCIDRs: []netip.Prefix{cidr}}
	}
	for _, tc := range []struct {
		opts teardown.Options
		want string
	}{
		{teardown.Options{}, "is empty"},
		{teardown.Options{ClusterName: "prod*"}, "wildcard"},
		{teardown.Options{ClusterName: "pr?d"}, "wildcard"},
		{teardown.Options{ClusterName: `prod\`}, "wildcard"},
		{teardown.Options{ClusterName: " "}, "space"},
		{teardown.Options{ClusterName: "pr\x1bod"}, "unprintable"},
		{teardown.Options{ClusterName: "pr\xffod"}, "unprintable"},
		{teardown.Options{ClusterName: "prod", MaxInFlight: -1}, "MaxInFlight"},
		{teardown.Options{ClusterName: "prod", StallTimeout: -1}, "StallTimeout"},
		{teardown.Options{ClusterName: "prod", Claimed: []cloudprovider.ResourceRef{{Type: "network"}}}, "type and an ID"},
		{withCIDR(netip.Prefix{}), "cannot tell Pod routes"},
		{withCIDR(netip.MustParsePrefix("0.0.0.0/0")), "cannot tell Pod routes"},
		{withCIDR(netip.MustParsePrefix("10.244.0.0/8")), "write 10.0.0.0/8"},
	} {
		_, err := teardown.New(fake.NewCloud(fake.CloudOptions{}), tc.opts)
		wantMention(t, err, tc.want)
	}
}

type withoutResources struct{ *fake.Cloud }

func (withoutResources) Capabilities() cloudprovider.Capabilities {
	return cloudprovider.Capabilities{}
}

func TestNewNeedsTheCapability(t *testing.T) {
	_, err := teardown.New(withoutResources{fake.NewCloud(fake.CloudOptions{})}, teardown.Options{ClusterName: "prod"})
	if !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v, want ErrUnsupported", err)
	}
}
