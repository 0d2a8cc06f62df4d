// Package cidr reads CIDRs in every spelling that Kubernetes has accepted.
package cidr

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	netutils "k8s.io/utils/net"
)

// Parse returns the one form of a range: no host bits, no leading zeros, and
// IPv4 as IPv4.
func Parse(text string) (netip.Prefix, error) {
	if prefix, err := netip.ParsePrefix(text); err == nil && !prefix.Addr().Is4In6() {
		return prefix.Masked(), nil
	}
	_, network, err := netutils.ParseCIDRSloppy(strings.TrimSpace(text))
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("%q is not a CIDR; write one like 10.244.0.0/16 or fd00:10:244::/56", text)
	}
	return netip.ParsePrefix(network.String())
}

// ParseList reads a list with commas, as --cluster-cidr takes it.
func ParseList(text string) ([]netip.Prefix, error) {
	var prefixes []netip.Prefix
	for part := range strings.SplitSeq(text, ",") {
		prefix, err := Parse(part)
		if err != nil {
			return nil, err
		}
		prefixes = append(prefixes, prefix)
	}
	return prefixes, nil
}

// ParseExactList is [ParseList] for ranges that decide what gets deleted. It
// refuses host bits, since 10.244.0.0/1 is more likely a typo than half of IPv4.
func ParseExactList(text string) ([]netip.Prefix, error) {
	for part := range strings.SplitSeq(text, ",") {
		if ip, network, err := netutils.ParseCIDRSloppy(strings.TrimSpace(part)); err == nil && !ip.Equal(network.IP) {
			return nil, fmt.Errorf("%q has host bits set, and would mean %v; check its length and its address", part, network)
		}
	}
	return ParseList(text)
}

// Inside reports whether prefix lies wholly inside one of the ranges.
func Inside(prefix netip.Prefix, ranges []netip.Prefix) bool {
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool {
		// Guard: a route is ours only if it lies wholly inside a cluster CIDR.
		if prefix.Bits() < r.Bits() {
			return false
		}
		return r.Contains(prefix.Addr())
	})
}
