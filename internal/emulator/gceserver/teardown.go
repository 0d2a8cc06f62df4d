package gceserver

import (
	"encoding/json"
	"slices"
)

// Properties are what a template gives its instances.
type Properties struct {
	Labels            map[string]string `json:"labels,omitempty"`
	Metadata          *Metadata         `json:"metadata,omitempty"`
	Tags              *Tags             `json:"tags,omitempty"`
	NetworkInterfaces []Interface       `json:"networkInterfaces,omitempty"`
}

// Tags are an instance's network tags.
type Tags struct {
	Items []string `json:"items"`
}

// NAT is a router's Cloud NAT.
type NAT struct {
	// Ranges is "ALL_SUBNETWORKS_ALL_IP_RANGES" or "LIST_OF_SUBNETWORKS".
	Ranges      string          `json:"sourceSubnetworkIpRangesToNat"`
	Subnetworks []NATSubnetwork `json:"subnetworks,omitempty"`
}

// NATSubnetwork is a subnetwork that a NAT translates for.
type NATSubnetwork struct {
	Name Link `json:"name"`
}

// Peering is one network's half of a peering, which keeps only that network from being deleted.
type Peering struct {
	Name    string `json:"name"`
	Network Link   `json:"network"`
}

func (r *Resource) natSubnetworks() []Link {
	var links []Link
	for _, nat := range r.NATs {
		for _, subnetwork := range nat.Subnetworks {
			links = append(links, subnetwork.Name)
		}
	}
	return links
}

// Abandon takes an instance out of its managed group. Its metadata stays as it is.
func (s *Server) Abandon(instance Link) {
	s.Update(instance, func(r *Resource) { r.PartOf, r.RestoredBy = "", "" })
}

func (s *Server) listManagedInstances(req *request) (any, *Error) {
	if s.resources[req.target] == nil {
		return nil, notFound(req.target)
	}
	var members []map[string]Link
	for l, r := range s.resources {
		if r.PartOf == req.target && l.Collection() == "instances" {
			members = append(members, map[string]Link{"instance": l})
		}
	}
	return map[string]any{"managedInstances": members}, nil
}

func (s *Server) removePeering(req *request) (Link, effect, *Error) {
	var body struct{ Name string }
	network := s.resources[req.target]
	if network == nil || json.Unmarshal(req.body, &body) != nil {
		return "", nil, notFound(req.target)
	}
	return req.target, func() *Error {
		network.Peerings = slices.DeleteFunc(network.Peerings, func(p Peering) bool { return p.Name == body.Name })
		return nil
	}, nil
}
