package awsserver

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
)

// SecurityGroup is a security group. [Server.AddSecurityGroup] needs only VPCID.
type SecurityGroup struct {
	ID, VPCID, Name string
	Tags            Tags
	Rules           []Rule
}

// Rule allows one TCP port from or to a group, or a range.
type Rule struct {
	Port          int
	GroupID, CIDR string
	Egress        bool
	// Description, for a rule that names a group, must be repeated to revoke it,
	// as in moto.
	Description string
}

// AddSecurityGroup returns a new group's ID.
func (s *Server) AddSecurityGroup(group SecurityGroup) string {
	defer s.lock()()
	return s.addSecurityGroup(group)
}

func (s *Server) addSecurityGroup(group SecurityGroup) string {
	must(s.world.VPCs, group.VPCID)
	group.ID = s.newID("sg")
	group.Name = cmp.Or(group.Name, "group-"+group.ID)
	s.world.SecurityGroups[group.ID] = clone(&group)
	return group.ID
}

// AddRule adds a rule to a group.
func (s *Server) AddRule(groupID string, rule Rule) {
	defer s.lock()()
	group := must(s.world.SecurityGroups, groupID)
	group.Rules = append(group.Rules, rule)
}

// permissions joins the rules of one port, as EC2 does.
func (g *SecurityGroup) permissions(name string, egress bool) node {
	var ports []int
	groups, ranges := map[int][]Rule{}, map[int][]string{}
	for _, rule := range g.Rules {
		if rule.Egress != egress {
			continue
		}
		if ports = append(ports, rule.Port); rule.GroupID != "" {
			groups[rule.Port] = append(groups[rule.Port], rule)
		} else {
			ranges[rule.Port] = append(ranges[rule.Port], rule.CIDR)
		}
	}
	slices.Sort(ports)
	return set(name, slices.Compact(ports), func(port int) []node {
		return []node{text("ipProtocol", "tcp"), number("fromPort", port), number("toPort", port),
			set("groups", groups[port], func(rule Rule) []node {
				return []node{text("groupId", rule.GroupID), text("userId", Account), text("description", rule.Description)}
			}),
			set("ipRanges", ranges[port], func(cidr string) []node { return []node{text("cidrIp", cidr)} })}
	})
}

func describeSecurityGroups(r *request) ([]node, *refusal) {
	return listing[SecurityGroup]{set: "securityGroupInfo", idFilter: "group-id", fields: func(g *SecurityGroup) []node {
		return []node{text("groupId", g.ID), text("groupName", g.Name), text("vpcId", g.VPCID), g.Tags.set(),
			g.permissions("ipPermissions", false), g.permissions("ipPermissionsEgress", true)}
	}}.serve(r, r.world.SecurityGroups)
}

func (r *request) namedSecurityGroup() (*SecurityGroup, *refusal) {
	return find(r, r.world.SecurityGroups, "GroupId", "InvalidGroup.NotFound")
}

// revoke changes nothing if one of the rules does not exist.
func revoke(egress bool) handler {
	return func(r *request) ([]node, *refusal) {
		group, err := r.namedSecurityGroup()
		if err != nil {
			return nil, err
		}
		rules := slices.Clone(group.Rules)
		for _, rule := range r.namedRules(egress) {
			i := slices.Index(rules, rule)
			if i < 0 {
				return nil, refuse("InvalidPermission.NotFound", "The specified rule does not exist in this security group.")
			}
			rules = slices.Delete(rules, i, i+1)
		}
		group.Rules = rules
		return done()
	}
}

func (r *request) namedRules(egress bool) []Rule {
	var rules []Rule
	for i := 1; r.form.Has(fmt.Sprintf("IpPermissions.%d.IpProtocol", i)); i++ {
		port, _ := strconv.Atoi(r.form.Get(fmt.Sprintf("IpPermissions.%d.FromPort", i)))
		for j := 1; ; j++ {
			group := r.form.Get(fmt.Sprintf("IpPermissions.%d.Groups.%d.GroupId", i, j))
			cidr := r.form.Get(fmt.Sprintf("IpPermissions.%d.IpRanges.%d.CidrIp", i, j))
			if group != "" {
				description := r.form.Get(fmt.Sprintf("IpPermissions.%d.Groups.%d.Description", i, j))
				rules = append(rules, Rule{Port: port, GroupID: group, Egress: egress, Description: description})
			}
			if cidr != "" {
				rules = append(rules, Rule{Port: port, CIDR: cidr, Egress: egress})
			} else if group == "" {
				break
			}
		}
	}
	return rules
}

func deleteSecurityGroup(r *request) ([]node, *refusal) {
	group, err := r.namedSecurityGroup()
	switch {
	case err != nil:
		return nil, err
	case group.Name == "default":
		return nil, refuse("CannotDelete", "the specified group: %q name: \"default\" cannot be deleted by a user", group.ID)
	case anyOf(r.world.Interfaces, func(i *Interface) bool { return slices.Contains(i.SecurityGroups, group.ID) }),
		anyOf(r.world.SecurityGroups, func(other *SecurityGroup) bool {
			return other != group && slices.ContainsFunc(other.Rules, func(rule Rule) bool { return rule.GroupID == group.ID })
		}):
		return nil, dependencyViolation(group.ID)
	}
	delete(r.world.SecurityGroups, group.ID)
	return done()
}
