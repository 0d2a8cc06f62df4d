// Package gce is the cloud provider for Google Compute Engine. It has routes,
// instances, metadata, persistent disks, power and teardown, and no load balancers.
//
// It takes over from the vendor's cloud-controller-manager, and hands back to it,
// with the same provider IDs, route names and order of addresses. [ReadConfig]
// reads that manager's gce.conf.
package gce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"

	"google.golang.org/api/compute/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

const (
	providerName = "gce"
	// maxBatch is as large as a cluster, since a catalog splits a lookup better than its caller.
	maxBatch = 5000
)

// Options configure [New]. The zero value works on a Compute Engine VM.
type Options struct {
	// Project is the ID or number of the project that holds the instances. Empty
	// means $GOOGLE_CLOUD_PROJECT, $CLOUDSDK_CORE_PROJECT or that of the credentials.
	Project string
	// NetworkProject is the host project of a Shared VPC. Empty means the project
	// in Network's URL, or else Project.
	NetworkProject string
	// Network is the name or URL of the cluster's network. Empty means that of the
	// VM whose credentials are used. With no network, routes can only be listed.
	Network string
	// Zone is one of the cluster's zones. Nodes in other regions are foreign, and
	// a Node with no provider ID is sought here. Empty means the whole project.
	Zone string
	// Multizone seeks a Node with no provider ID in all of Zone's region.
	Multizone bool
	// ClusterName is the value of --cluster-name. An instance that is labeled for
	// other clusters only is never stopped. Empty means that labels do not count.
	ClusterName string
	// PreferIPv6, for an IPv6-only cluster, puts IPv6 addresses first.
	PreferIPv6 bool

	// Endpoint is the API's base URL, such as
	// "https://compute.googleapis.com/compute/v1/". Empty means
	// $CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE, or else the SDK's default.
	Endpoint string
	// HTTPClient, unless nil, sends the requests and must add their credentials.
	// If it and Service are nil, Application Default Credentials are used.
	HTTPClient *http.Client
	// Service, unless nil, is the client to use as it is. Endpoint and HTTPClient
	// must then be unset.
	Service *compute.Service
}

// Provider is one project of Compute Engine. It is safe for concurrent use.
type Provider struct {
	api  *compute.Service
	opts Options
	// networkGiven means that the user named the network, and it is not just this VM's.
	networkGiven bool
	// resolved is set once the projects' IDs are known.
	resolved atomic.Pointer[home]
	// lookups and nextHops let calls about one instance each share a request.
	lookups, nextHops *gatherer
	pending           *pendingTracker
}

// New checks the options and finds credentials. It makes no Compute call, and
// asks a metadata server only if the credentials come from one.
func New(ctx context.Context, opts Options) (*Provider, error) {
	if opts.Service != nil && (opts.HTTPClient != nil || opts.Endpoint != "") {
		return nil, errors.New("gce: Service is set together with HTTPClient or Endpoint; configure those on the Service")
	}
	opts.fillFromEnvironment()
	if err := opts.validate(); err != nil {
		return nil, fmt.Errorf("gce: %w", err)
	}
	networkGiven := opts.Network != ""
	api, err := opts.connect(ctx)
	if err != nil {
		return nil, fmt.Errorf("gce: %w", err)
	}
	if opts.Project == "" {
		return nil, errors.New("gce: the project is unknown; set project-id in the cloud config, or GOOGLE_CLOUD_PROJECT")
	}
	p := &Provider{api: api, opts: opts, networkGiven: networkGiven, pending: newPendingTracker()}
	p.lookups, p.nextHops = p.newGatherer(lookupQuiet, lookupLimit), p.newGatherer(nextHopQuiet, nextHopLimit)
	return p, nil
}

// Name returns "gce".
func (*Provider) Name() string { return providerName }

// Capabilities returns all but LoadBalancers.
func (p *Provider) Capabilities() cloudprovider.Capabilities {
	return cloudprovider.Capabilities{
		Routes: routeAPI{p}, Instances: nodeAPI{p}, Metadata: nodeAPI{p}, Disks: diskAPI{p}, Resources: resourceAPI{p},
		Power: powerAPI{p}, MaxBatch: maxBatch, Region: regionOf(p.opts.Zone),
		// Google sets this quota for each project, and 200 is at the low end.
		RouteQuota: cloudprovider.RouteQuota{Limit: 200, Source: "assumed for STATIC_ROUTES_PER_NETWORK"},
	}
}

// home is where the cluster is, with projects spelled as links spell them.
type home struct {
	project string
	// network has no name if it is unknown. Its project is always set.
	network ref
}

func (h *home) sharedVPC() bool { return h.network.project != h.project }

func (p *Provider) home(ctx context.Context) (*home, error) {
	if h := p.resolved.Load(); h != nil {
		return h, nil
	}
	network, _ := parseNetwork(p.opts.Network)
	project, err := p.projectID(ctx, p.opts.Project)
	if err != nil {
		return nil, err
	}
	if network.project, err = p.projectID(ctx, cmp.Or(network.project, p.opts.NetworkProject, project)); err != nil {
		return nil, err
	}
	h := &home{project: project, network: network}
	p.resolved.Store(h)
	return h, nil
}

// projectID returns the ID of a project that may be given by its number.
func (p *Provider) projectID(ctx context.Context, project string) (string, error) {
	if !isNumber(project) {
		return project, nil
	}
	found, err := p.api.Projects.Get(project).Fields("name").Context(ctx).Do()
	if err != nil {
		return "", fmt.Errorf("find the ID of project %s: %w", project, classifyListing(err, "compute.projects.get"))
	}
	return found.Name, nil
}

func isNumber(project string) bool { return strings.Trim(project, "0123456789") == "" }
