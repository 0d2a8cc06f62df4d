package aws

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"
	"unicode"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/internal/ini"
)

// ReadConfig reads the INI file that --cloud-config names, in the format of
// kubernetes/cloud-provider-aws. A nil reader gives the zero Options. Keys that
// ccmkit does not use are named in one warning, to the context's logger.
func ReadConfig(ctx context.Context, r io.Reader) (Options, error) {
	file, err := ini.Read(r)
	if err != nil {
		return Options{}, err
	}
	global := file.Section("Global")
	opts := Options{
		Region:         readRegion(ctx, global, file.IsStrict()),
		RoleARN:        readSetting(global, roleSetting),
		SourceARN:      readSetting(global, sourceSetting),
		Endpoints:      readEndpoints(file),
		ClusterID:      readClusterID(global),
		VPCID:          readSetting(global, vpcSetting),
		RouteTableIDs:  readRouteTables(global),
		NodeIPFamilies: readFamilies(global),
	}
	// The vendor's manager needs a subnet to run outside EC2. We need none.
	global.String("SubnetID")
	global.Ignore(
		"DisableSecurityGroupIngress", "DisableStrictZoneCheck", "ElbSecurityGroup", "NLBSecurityGroupMode",
		"SupportedTopologyInstanceTypePattern", "ClusterServiceLoadBalancerHealthProbeMode",
		"ClusterServiceSharedLoadBalancerHealthProbePort", "ClusterServiceSharedLoadBalancerHealthProbePath",
	)
	if err := file.Finish(ctx); err != nil {
		return Options{}, err
	}
	return opts, nil
}

func readSetting(section *ini.Section, s setting) string {
	value := strings.TrimSpace(section.String(s.key))
	if err := s.check(s.key, value); err != nil {
		section.Errorf(s.key, "%w", err)
	}
	return value
}

// readList takes a key that is repeated, a list with commas, or both.
func readList(section *ini.Section, key string) []string {
	var values []string
	for _, line := range section.Strings(key) {
		values = append(values, strings.FieldsFunc(line, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })...)
	}
	return values
}

// readRegion lets Zone win, as the vendor's manager does, unless the file is strict.
func readRegion(ctx context.Context, global *ini.Section, strict bool) string {
	region, zone := readSetting(global, regionSetting), strings.TrimSpace(global.String("Zone"))
	if zone == "" {
		return region
	}
	ofZone := regionOf(zone)
	switch {
	case ofZone == "":
		global.Errorf("Zone", "Zone is %q; it must be a zone, such as us-east-1a", zone)
	case region != "" && region != ofZone && strict:
		global.Errorf("Zone", "Zone %s is not in Region %s; correct one of them", zone, region)
	case region != "" && region != ofZone:
		klog.FromContext(ctx).Info("The cloud config's Zone is not in its Region; using the zone's region",
			"zone", zone, "ignoredRegion", region)
	}
	return ofZone
}

func readClusterID(global *ini.Section) string {
	id, legacy := global.String("KubernetesClusterID"), global.String("KubernetesClusterTag")
	if id != "" && legacy != "" && id != legacy {
		global.Errorf("KubernetesClusterTag",
			"KubernetesClusterTag %q differs from KubernetesClusterID %q; remove one of them", legacy, id)
	}
	return cmp.Or(id, legacy)
}

func readRouteTables(global *ini.Section) []string {
	ids := readList(global, tableSetting.key)
	for _, id := range ids {
		if err := tableSetting.check(tableSetting.key, id); err != nil {
			global.Errorf(tableSetting.key, "%w", err)
			return nil
		}
	}
	return sortedSet(ids)
}

func readFamilies(global *ini.Section) []v1.IPFamily {
	const key = "NodeIPFamilies"
	known := map[string]v1.IPFamily{"ipv4": v1.IPv4Protocol, "ipv6": v1.IPv6Protocol}
	var families []v1.IPFamily
	for _, name := range readList(global, key) {
		family, ok := known[strings.ToLower(name)]
		if !ok {
			global.Errorf(key, "%s has %q; it must be ipv4 or ipv6", key, name)
			return nil
		}
		if !slices.Contains(families, family) {
			families = append(families, family)
		}
	}
	return families
}

func readEndpoints(file *ini.File) []Endpoint {
	var endpoints []Endpoint
	for _, section := range file.Subsections("ServiceOverride") {
		e := Endpoint{
			Service:       strings.TrimSpace(section.String("Service")),
			Region:        readSetting(section, regionSetting),
			URL:           readSetting(section, urlSetting),
			SigningRegion: strings.TrimSpace(section.String("SigningRegion")),
			SigningName:   strings.TrimSpace(section.String("SigningName")),
		}
		section.Ignore("SigningMethod")
		switch {
		case e.Service == "" || e.URL == "":
			section.Errorf("Service", "ServiceOverride %q lacks its Service or its URL; set both", section.Subsection)
		case slices.ContainsFunc(endpoints, func(other Endpoint) bool {
			return other.Region == e.Region && other.isFor(e.Service)
		}):
			section.Errorf("Service", "service %q is overridden twice in one region; remove one of the sections", e.Service)
		}
		endpoints = append(endpoints, e)
	}
	return endpoints
}
