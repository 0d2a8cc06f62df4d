// Package cloudprovider is the contract between ccmkit's controllers and a cloud.
//
// A provider is thin: it translates calls, and gives errors their kind (see
// [ErrNotFound] and its siblings). It does not retry, verify or pace, because
// [Wrap] and the controllers do that once for every cloud. Nor does it cache what
// can change: callers take each answer for the cloud's own at the time of the call.
// Its methods must be safe for concurrent use, must return when their context ends,
// and must not change their arguments.
//
// The interfaces here never gain a method. A new ability is a new field of
// [Capabilities], and a new argument or result is a new field of its struct,
// so write struct literals with field names.
package cloudprovider

// CloudProvider is one account and region of one cloud.
type CloudProvider interface {
	// Name is the cloud's short name, such as "aws". It is usually also the
	// scheme of the cloud's provider IDs.
	Name() string
	// Capabilities returns what the provider can do. It makes no cloud call,
	// and its answer does not change.
	Capabilities() Capabilities
}

// Capabilities lists what a provider can do. A nil field is a capability that
// it lacks.
type Capabilities struct {
	// Routes routes Pod CIDRs to Nodes.
	Routes Routes
	// Instances says what became of Nodes' machines.
	Instances Instances
	// Metadata describes Nodes' machines.
	Metadata Metadata
	// Disks attaches and detaches disks.
	Disks Disks
	// Resources finds and deletes what a cluster owns.
	Resources Resources
	// Power stops machines.
	Power Power
	// LoadBalancers gives Services load balancers.
	LoadBalancers LoadBalancers

	// MaxBatch is the most Nodes that one call of Instances or Metadata should
	// name. A provider that asks its cloud about one Node at a time sets 1, so
	// that each request is paced and fails alone. Zero means 100.
	MaxBatch int
	// Region is where the provider looks for machines, if that is one region. It is
	// shown to people and decides nothing.
	Region string
	// RouteQuota is how many routes the cloud allows. It is shown to people and
	// decides nothing: only [ErrQuota] says that a quota is reached.
	RouteQuota RouteQuota
}

// RouteQuota is a cloud's limit on a network's routes. A provider that does not know
// the account's own gives the usual one. The zero value is no known limit.
type RouteQuota struct {
	// Limit is the most routes.
	Limit int
	// PerFamily means that IPv4 and IPv6 may each have that many.
	PerFamily bool
	// Source tells people where Limit comes from, such as the quota's name.
	Source string
}
