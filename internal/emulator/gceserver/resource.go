package gceserver

import (
	"encoding/json"
	"path"
	"slices"
	"strings"
	"time"
)

// Link is a resource's path, such as "projects/shop/global/routes/r". On the
// wire it is a URL whose host is not the endpoint's, as in the real API.
type Link string

// Global returns the link of a global resource of Project.
func Global(collection, name string) Link { return link("global", collection, name) }

// Regional returns the link of a resource of Project in Region.
func Regional(collection, name string) Link { return link("regions/"+Region, collection, name) }

// Zonal returns the link of a zonal resource of Project.
func Zonal(zone, collection, name string) Link { return link("zones/"+zone, collection, name) }

func link(scope, collection, name string) Link {
	return Link(path.Join("projects", Project, scope, collection, name))
}

// Name returns the last segment.
func (l Link) Name() string { return path.Base(string(l)) }

// Collection returns the resource's sort, such as "routes".
func (l Link) Collection() string { return path.Base(path.Dir(string(l))) }

// ProviderID returns the provider ID of an instance.
func (l Link) ProviderID() string { return "gce://" + path.Join(l.project(), l.zone(), l.Name()) }

func (l Link) segment(i int) string {
	if parts := strings.Split(string(l), "/"); i < len(parts) {
		return parts[i]
	}
	return ""
}

func (l Link) project() string { return l.segment(1) }

// scope is "global", "regions/R" or "zones/Z".
func (l Link) scope() string {
	if l.segment(2) == "global" {
		return "global"
	}
	return l.segment(2) + "/" + l.segment(3)
}

func (l Link) zone() string {
	if l.segment(2) != "zones" {
		return ""
	}
	return l.segment(3)
}

// in completes a partial link with a project.
func (l Link) in(project string) Link {
	if l == "" || strings.HasPrefix(string(l), "projects/") {
		return l
	}
	return Link("projects/"+project+"/") + l
}

// MarshalText returns the URL.
func (l Link) MarshalText() ([]byte, error) {
	if l == "" {
		return nil, nil
	}
	return []byte("https://www.googleapis.com" + apiPrefix + l), nil
}

// UnmarshalText accepts a full or partial URL.
func (l *Link) UnmarshalText(text []byte) error {
	*l = Link(text)
	if _, rest, ok := strings.Cut(string(text), apiPrefix); ok {
		*l = Link(rest)
	}
	return nil
}

// Resource has the fields of every sort of resource. The server fills in
// SelfLink, Name, ID, Users and Warnings.
type Resource struct {
	SelfLink    Link              `json:"selfLink,omitempty"`
	Name        string            `json:"name"`
	ID          int               `json:"id,string"`
	Description string            `json:"description,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	Status      Status            `json:"status,omitempty"`
	Network     Link              `json:"network,omitempty"`
	Subnetwork  Link              `json:"subnetwork,omitempty"`

	// Instances.
	MachineType        Link           `json:"machineType,omitempty"`
	CanIPForward       bool           `json:"canIpForward,omitempty"`
	DeletionProtection bool           `json:"deletionProtection,omitempty"`
	NetworkInterfaces  []Interface    `json:"networkInterfaces,omitempty"`
	Disks              []AttachedDisk `json:"disks,omitempty"`
	Metadata           *Metadata      `json:"metadata,omitempty"`
	Scheduling         Scheduling     `json:"scheduling,omitzero"`

	// Disks and addresses.
	AccessMode  string `json:"accessMode,omitempty"`
	Address     string `json:"address,omitempty"`
	AddressType string `json:"addressType,omitempty"`
	Users       []Link `json:"users,omitempty"`

	// Routes and networks.
	DestRange             string    `json:"destRange,omitempty"`
	Priority              int       `json:"priority,omitempty"`
	NextHopInstance       Link      `json:"nextHopInstance,omitempty"`
	NextHopIP             string    `json:"nextHopIp,omitempty"`
	NextHopGateway        Link      `json:"nextHopGateway,omitempty"`
	NextHopNetwork        Link      `json:"nextHopNetwork,omitempty"`
	Warnings              []Warning `json:"warnings,omitempty"`
	AutoCreateSubnetworks bool      `json:"autoCreateSubnetworks,omitempty"`

	// Load balancers and groups.
	IPAddress        string    `json:"IPAddress,omitempty"`
	Target           Link      `json:"target,omitempty"`
	BackendService   Link      `json:"backendService,omitempty"`
	Service          Link      `json:"service,omitempty"`
	DefaultService   Link      `json:"defaultService,omitempty"`
	URLMap           Link      `json:"urlMap,omitempty"`
	Instance         Link      `json:"instance,omitempty"`
	HealthChecks     []Link    `json:"healthChecks,omitempty"`
	Backends         []Backend `json:"backends,omitempty"`
	InstanceTemplate Link      `json:"instanceTemplate,omitempty"`
	InstanceGroup    Link      `json:"instanceGroup,omitempty"`

	// What installers and teardown look at.
	Properties  *Properties `json:"properties,omitempty"`
	Tags        *Tags       `json:"tags,omitempty"`
	TargetTags  []string    `json:"targetTags,omitempty"`
	NATs        []NAT       `json:"nats,omitempty"`
	Peerings    []Peering   `json:"peerings,omitempty"`
	TargetPools []Link      `json:"targetPools,omitempty"`
	Instances   []Link      `json:"instances,omitempty"`
	SourceDisk  Link        `json:"sourceDisk,omitempty"`

	// MultiWriter lets several instances write to a disk. The v1 API does not show it.
	MultiWriter bool `json:"-"`
	// PartOf is a resource whose deletion takes this one with it.
	PartOf Link `json:"-"`
	// RestoredBy is a resource that creates this one again for as long as it exists.
	RestoredBy Link `json:"-"`

	createdAt, deletedAt time.Time
}

// Status is a word, such as "RUNNING", or Stateful.
type Status string

// Stateful is the status of a managed group that has a stateful configuration.
const Stateful Status = `{"stateful":{"hasStatefulConfig":true}}`

// MarshalJSON writes a group's status as the object that it is.
func (s Status) MarshalJSON() ([]byte, error) {
	if s == Stateful {
		return []byte(s), nil
	}
	return json.Marshal(string(s))
}

// UnmarshalJSON reads what MarshalJSON wrote.
func (s *Status) UnmarshalJSON(raw []byte) error {
	*s = Status(strings.Trim(string(raw), `"`))
	return nil
}

// Interface is an instance's network interface.
type Interface struct {
	Network           Link           `json:"network"`
	Subnetwork        Link           `json:"subnetwork,omitempty"`
	NetworkIP         string         `json:"networkIP,omitempty"`
	AccessConfigs     []AccessConfig `json:"accessConfigs,omitempty"`
	IPv6Address       string         `json:"ipv6Address,omitempty"`
	IPv6AccessType    string         `json:"ipv6AccessType,omitempty"`
	IPv6AccessConfigs []AccessConfig `json:"ipv6AccessConfigs,omitempty"`
}

// AccessConfig is an external address.
type AccessConfig struct {
	NatIP        string `json:"natIP,omitempty"`
	ExternalIPv6 string `json:"externalIpv6,omitempty"`
}

// AttachedDisk is a disk as its instance sees it.
type AttachedDisk struct {
	Source     Link   `json:"source,omitempty"`
	Type       string `json:"type,omitempty"`
	DeviceName string `json:"deviceName,omitempty"`
	Mode       string `json:"mode,omitempty"`
	Boot       bool   `json:"boot,omitempty"`
	AutoDelete bool   `json:"autoDelete,omitempty"`
}

// Metadata is an instance's key-value pairs.
type Metadata struct {
	Items []MetadataItem `json:"items"`
}

// MetadataItem is one pair.
type MetadataItem struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

// Backend is a group behind a backend service.
type Backend struct {
	Group Link `json:"group"`
}

// Warning is a remark on a route or a listing.
type Warning struct {
	Code string `json:"code"`
}

// uses returns what cannot be deleted while r exists.
func (r *Resource) uses() []Link {
	links := slices.Concat(r.HealthChecks, r.TargetPools, r.natSubnetworks(), []Link{
		r.Network, r.Subnetwork, r.Target, r.BackendService, r.Service, r.DefaultService,
		r.URLMap, r.Instance, r.InstanceTemplate,
	})
	for _, nic := range r.NetworkInterfaces {
		links = append(links, nic.Network, nic.Subnetwork)
	}
	for _, disk := range r.Disks {
		links = append(links, disk.Source)
	}
	for _, backend := range r.Backends {
		links = append(links, backend.Group)
	}
	return links
}

func (r *Resource) clone() *Resource {
	copied := &Resource{MultiWriter: r.MultiWriter, PartOf: r.PartOf, RestoredBy: r.RestoredBy, createdAt: r.createdAt}
	recode(r, copied)
	return copied
}

// recode passes one of this package's values through JSON, which cannot fail.
func recode(from, to any) {
	raw, err := json.Marshal(from)
	if err == nil {
		err = json.Unmarshal(raw, to)
	}
	if err != nil {
		panic(err)
	}
}
