package gce

import (
	"context"
	"errors"
	"io"
	"net/url"
	"strings"

	"github.com/ccmkit/ccmkit/internal/ini"
)

// ReadConfig reads a gce.conf. A nil reader gives the zero Options. Keys that
// this provider does not use are named in one warning to the context's logger.
func ReadConfig(ctx context.Context, r io.Reader) (Options, error) {
	file, err := ini.Read(r)
	if err != nil {
		return Options{}, err
	}
	global := file.Section("global")
	multizone, regional := global.Bool("multizone"), global.Bool("regional")
	opts := Options{
		Project:        global.String("project-id"),
		NetworkProject: global.String("network-project-id"),
		Network:        global.String("network-name"),
		Zone:           global.String("local-zone"),
		Multizone:      multizone || regional,
		Endpoint:       global.String("api-endpoint"),
	}
	switch strings.ToUpper(global.String("stack-type")) {
	case "", "IPV4", "IPV4_IPV6":
	case "IPV6":
		opts.PreferIPv6 = true
	default:
		global.Errorf("stack-type", "stack-type must be IPV4, IPV6 or IPV4_IPV6")
	}
	global.Ignore(
		"token-url", "token-body", "subnetwork-name", "secondary-range-name", "node-tags", "node-instance-prefix",
		"container-api-endpoint", "alpha-features",
	)
	for _, fault := range opts.faults() {
		global.Errorf(fault.key, "%s %s", fault.key, fault.remedy)
	}
	if err := file.Finish(ctx); err != nil {
		return Options{}, err
	}
	return opts, nil
}

// optionFault is a bad value, with the names that it has in Go and in a file.
type optionFault struct{ field, key, remedy string }

func (o *Options) faults() []optionFault {
	var faults []optionFault
	check := func(value string, ok bool, field, key, remedy string) {
		if value != "" && !ok {
			faults = append(faults, optionFault{field, key, remedy})
		}
	}
	const project = "must be a project's ID, in lower case, or its number"
	check(o.Project, projectSyntax.MatchString(o.Project), "Project", "project-id", project)
	check(o.NetworkProject, projectSyntax.MatchString(o.NetworkProject), "NetworkProject", "network-project-id", project)
	check(o.Zone, isZone(o.Zone), "Zone", "local-zone", "must be one zone, such as us-central1-a")

	network, ok := parseNetwork(o.Network)
	check(o.Network, ok, "Network", "network-name", "must be a network's name, in lower case, or its URL")
	// An empty project counts as a number, and only a call can compare that with an ID.
	agree := network.project == o.NetworkProject || isNumber(network.project) || isNumber(o.NetworkProject)
	check(o.Network, agree, "Network", "network-name", "names another project than the network's project; correct one of them")

	endpoint, err := url.Parse(o.Endpoint)
	check(o.Endpoint, err == nil && (endpoint.Scheme == "https" || endpoint.Scheme == "http") && endpoint.Host != "",
		"Endpoint", "api-endpoint", "must be a URL, such as https://compute.googleapis.com/compute/v1/")
	return faults
}

func (o *Options) validate() error {
	var errs []error
	for _, fault := range o.faults() {
		errs = append(errs, errors.New(fault.field+" "+fault.remedy))
	}
	return errors.Join(errs...)
}
