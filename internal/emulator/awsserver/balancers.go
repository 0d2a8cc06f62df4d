package awsserver

import (
	"fmt"
	"maps"
	"slices"
)

// Balancer is an internet-facing load balancer. Its interface lingers for
// Options.Delay once it is deleted.
type Balancer struct {
	// ID is filled in: the name of a classic balancer, or else the ARN.
	ID, Name, SubnetID string
	Classic, Protected bool
	Tags               Tags
	SecurityGroups     []string
	TargetGroups       []string
	// VPCID is filled in.
	VPCID string
}

// TargetGroup is a target group. Its ARN is filled in.
type TargetGroup struct {
	ARN, Name, VPCID string
	Tags             Tags
}

const elbARNPrefix = "arn:aws:elasticloadbalancing:" + Region + ":" + Account + ":"

// AddBalancer returns a new balancer's ID.
func (s *Server) AddBalancer(b Balancer) string {
	defer s.lock()()
	path := b.Name
	if b.ID = b.Name; !b.Classic {
		path = fmt.Sprintf("net/%s/%016x", b.Name, s.serial)
		b.ID = elbARNPrefix + "loadbalancer/" + path
	}
	b.VPCID = s.addInterface(Interface{
		SubnetID:       b.SubnetID,
		Owner:          b.ID,
		Description:    "ELB " + path,
		SecurityGroups: b.SecurityGroups,
		PublicIP:       "203.0.113.1",
	}).VPCID
	s.world.Balancers[b.ID] = clone(&b)
	return b.ID
}

// AddTargetGroup returns a new target group's ARN.
func (s *Server) AddTargetGroup(group TargetGroup) string {
	defer s.lock()()
	group.ARN = elbARNPrefix + "targetgroup/" + group.Name + "/" + s.newID("tg")
	s.world.TargetGroups[group.ARN] = &group
	return group.ARN
}

func describeClassicBalancers(r *request) ([]node, *refusal) {
	classic := where(r.world.Balancers, func(b *Balancer) bool { return b.Classic })
	return memberPage(r, "LoadBalancerDescriptions", "Marker", "NextMarker", classic, func(b *Balancer) []node {
		return []node{text("LoadBalancerName", b.Name), text("VPCId", b.VPCID), text("Scheme", "internet-facing"),
			texts("Subnets", "member", []string{b.SubnetID}), texts("SecurityGroups", "member", b.SecurityGroups)}
	})
}

func describeBalancers(r *request) ([]node, *refusal) {
	modern := where(r.world.Balancers, func(b *Balancer) bool { return !b.Classic })
	return memberPage(r, "LoadBalancers", "Marker", "NextMarker", modern, func(b *Balancer) []node {
		return []node{text("LoadBalancerArn", b.ID), text("LoadBalancerName", b.Name),
			text("VpcId", b.VPCID), text("Scheme", "internet-facing"),
			element("AvailabilityZones", element("member", text("SubnetId", b.SubnetID))),
			texts("SecurityGroups", "member", b.SecurityGroups)}
	})
}

func (w *world) balancersOf(group *TargetGroup) []string {
	return slices.Sorted(maps.Keys(where(w.Balancers, func(b *Balancer) bool {
		return slices.Contains(b.TargetGroups, group.ARN)
	})))
}

func describeTargetGroups(r *request) ([]node, *refusal) {
	return memberPage(r, "TargetGroups", "Marker", "NextMarker", r.world.TargetGroups, func(g *TargetGroup) []node {
		return []node{
			text("TargetGroupArn", g.ARN),
			text("TargetGroupName", g.Name),
			text("VpcId", g.VPCID),
			texts("LoadBalancerArns", "member", r.world.balancersOf(g)),
		}
	})
}

func describeBalancerTags(param, field string) handler {
	return func(r *request) ([]node, *refusal) {
		ids := r.values(param + ".member")
		if len(ids) == 0 || len(ids) > 20 {
			return nil, refuse("ValidationError", "Between 1 and 20 resources may be described at a time")
		}
		tags := map[string]Tags{}
		for _, id := range ids {
			switch b, g := r.world.Balancers[id], r.world.TargetGroups[id]; {
			case b != nil:
				tags[id] = b.Tags
			case g != nil:
				tags[id] = g.Tags
			default:
				return nil, refuse("LoadBalancerNotFound", "There is no ACTIVE Load Balancer named '%s'", id)
			}
		}
		return []node{members("TagDescriptions", ids, func(id string) []node {
			return []node{text(field, id), tags[id].members()}
		})}, nil
	}
}

// deleteBalancer also succeeds for one that does not exist.
func deleteBalancer(param string) handler {
	return func(r *request) ([]node, *refusal) {
		if id := r.form.Get(param); r.world.Balancers[id] != nil {
			if r.world.Balancers[id].Protected {
				return nil, refuse("OperationNotPermitted",
					"Load balancer '%s' cannot be deleted because deletion protection is enabled", id)
			}
			delete(r.world.Balancers, id)
			r.later(func() {
				maps.DeleteFunc(r.world.Interfaces, func(_ string, i *Interface) bool { return i.Owner == id })
			})
		}
		return nil, nil
	}
}

func deleteTargetGroup(r *request) ([]node, *refusal) {
	arn := r.form.Get("TargetGroupArn")
	if group := r.world.TargetGroups[arn]; group != nil && len(r.world.balancersOf(group)) > 0 {
		return nil, refuse("ResourceInUse", "Target group '%s' is currently in use by a listener or a rule", arn)
	}
	delete(r.world.TargetGroups, arn)
	return nil, nil
}
