package awsserver

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
)

// AddTagged adds a resource that only the tag search shows, and returns its ARN.
// The resource is the ARN's end, such as "rule/nightly".
func (s *Server) AddTagged(service, resource string, tags Tags) string {
	defer s.lock()()
	arn := "arn:aws:" + service + ":" + Region + ":" + Account + ":" + resource
	s.world.Others[arn] = &plain{arn, tags}
	return arn
}

// searchable returns tags by ARN. Like the real search, it also shows terminated
// instances and deleted NAT gateways.
func (w *world) searchable() map[string]Tags {
	const ec2 = "arn:aws:ec2:" + Region + ":" + Account + ":"
	all := map[string]Tags{}
	for arn, other := range w.Others {
		all[arn] = other.Tags
	}
	for id, instance := range w.Instances {
		all[ec2+"instance/"+id] = instance.Tags
	}
	for id, nat := range w.NATs {
		all[ec2+"natgateway/"+id] = nat.Tags
	}
	for id, snapshot := range w.Snapshots {
		all[ec2+"snapshot/"+id] = snapshot.Tags
	}
	for id, b := range where(w.Balancers, func(b *Balancer) bool { return !b.Classic }) {
		all[id] = b.Tags
	}
	return all
}

// serveTagSearch answers GetResources, which speaks JSON. Any fault but Throttled
// is a denial.
func (s *Server) serveTagSearch(w http.ResponseWriter, r *http.Request) {
	var in struct {
		PaginationToken string
		TagFilters      []struct {
			Key    string
			Values []string
		}
	}
	if err := json.NewDecoder(r.Body).Decode(&in); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/x-amz-json-1.1")
	if fault := s.admit(Call{Action: "tag:GetResources", Header: r.Header}); fault.Code != "" || fault.Hang {
		code := "AccessDeniedException"
		if fault.Code == Throttled {
			code = "ThrottledException"
		}
		w.WriteHeader(http.StatusBadRequest)
		_ = json.NewEncoder(w).Encode(map[string]string{"__type": code, "message": "GetResources was refused"})
		return
	}
	defer s.lock()()
	found := s.world.searchable()
	for _, filter := range in.TagFilters {
		maps.DeleteFunc(found, func(_ string, tags Tags) bool {
			value, ok := tags[filter.Key]
			return !ok || len(filter.Values) > 0 && !slices.Contains(filter.Values, value)
		})
	}
	type mapping struct {
		ResourceARN string
		Tags        []map[string]string
	}
	var out struct {
		PaginationToken        string
		ResourceTagMappingList []mapping
	}
	var page []string
	page, out.PaginationToken = (&request{Server: s}).page(slices.Sorted(maps.Keys(found)), 100, in.PaginationToken)
	for _, arn := range page {
		m := mapping{ResourceARN: arn}
		for key, value := range found[arn] {
			m.Tags = append(m.Tags, map[string]string{"Key": key, "Value": value})
		}
		out.ResourceTagMappingList = append(out.ResourceTagMappingList, m)
	}
	_ = json.NewEncoder(w).Encode(out)
}
