package awsserver

import (
	"cmp"
	"slices"
)

const groupTag = "aws:autoscaling:groupName"

// Group is an Auto Scaling group, which replaces instances that are terminated.
type Group struct {
	Name, TemplateID, SubnetID string
	Tags                       Tags
	// InstanceTags and SecurityGroups go on its instances.
	InstanceTags   Tags
	SecurityGroups []string
	TargetGroups   []string
	// Protection is its DeletionProtection, such as "prevent-all-deletion".
	Protection string
	// Deleting is filled in.
	Deleting bool
}

// AddGroup adds a group, and returns its instances.
func (s *Server) AddGroup(group Group, size int) []Instance {
	defer s.lock()()
	s.world.Groups[group.Name] = clone(&group)
	instances := make([]Instance, size)
	for i := range instances {
		instances[i] = *clone(s.launchMember(&group))
	}
	return instances
}

type template struct {
	ID       string
	Tags     Tags
	Versions []TemplateVersion
}

// TemplateVersion is what one version of a launch template names.
type TemplateVersion struct {
	SecurityGroups []string
	// SubnetID and InterfaceGroups are those of its network interface.
	SubnetID        string
	InterfaceGroups []string
}

// AddLaunchTemplate returns a new template's ID. Its first version is the default.
func (s *Server) AddLaunchTemplate(tags Tags, versions ...TemplateVersion) string {
	defer s.lock()()
	id := s.newID("lt")
	if len(versions) == 0 {
		versions = []TemplateVersion{{}}
	}
	s.world.Templates[id] = clone(&template{id, tags, versions})
	return id
}

func (s *Server) launchMember(group *Group) *Instance {
	return s.launch(&Instance{
		SubnetID:       group.SubnetID,
		SecurityGroups: group.SecurityGroups,
		Tags:           group.InstanceTags.With(Tags{groupTag: group.Name}),
	})
}

func (s *Server) replace(instance *Instance) {
	if group := s.world.Groups[instance.Tags[groupTag]]; group != nil && !group.Deleting {
		s.launchMember(group)
	}
}

func (w *world) membersOf(group *Group) []*Instance {
	return sorted(where(w.Instances, func(i *Instance) bool { return i.Tags[groupTag] == group.Name && i.State != Terminated }))
}

func describeGroups(r *request) ([]node, *refusal) {
	return memberPage(r, "AutoScalingGroups", "NextToken", "NextToken", r.world.Groups, func(g *Group) []node {
		return []node{
			text("AutoScalingGroupName", g.Name), text("VPCZoneIdentifier", g.SubnetID),
			g.Tags.members(), texts("TargetGroupARNs", "member", g.TargetGroups),
			when(g.TemplateID != "", element("LaunchTemplate", text("LaunchTemplateId", g.TemplateID))),
			when(g.Deleting, text("Status", "Delete in progress")),
			text("DeletionProtection", cmp.Or(g.Protection, "none")),
			members("Instances", r.world.membersOf(g), func(i *Instance) []node { return []node{text("InstanceId", i.ID)} }),
		}
	})
}

func deleteGroup(r *request) ([]node, *refusal) {
	name := r.form.Get("AutoScalingGroupName")
	group := r.world.Groups[name]
	switch {
	case group == nil:
		return nil, refuse("ValidationError", "AutoScalingGroup name not found - AutoScalingGroup '%s' not found", name)
	case group.Protection != "":
		return nil, refuse("ValidationError", "The group %s has deletion protection", name)
	case len(r.world.membersOf(group)) > 0 && r.form.Get("ForceDelete") != "true":
		return nil, refuse("ResourceInUse", "You cannot delete an AutoScalingGroup while there are instances still in the group.")
	}
	group.Deleting = true
	for _, instance := range r.world.membersOf(group) {
		r.shutDown(instance)
	}
	r.later(func() { delete(r.world.Groups, name) })
	return nil, nil
}

func describeLaunchTemplates(r *request) ([]node, *refusal) {
	return listing[template]{set: "launchTemplates", maxPage: 200, fields: func(t *template) []node {
		return []node{text("launchTemplateId", t.ID), text("launchTemplateName", "template-"+t.ID), t.Tags.set()}
	}}.serve(r, r.world.Templates)
}

// describeTemplateVersions serves only the request that is about all templates.
func describeTemplateVersions(r *request) ([]node, *refusal) {
	type version struct {
		TemplateVersion
		templateID string
	}
	asked, all := r.values("LaunchTemplateVersion"), map[string]*version{}
	if len(asked) == 0 || slices.ContainsFunc(asked, func(v string) bool { return v != "$Latest" && v != "$Default" }) {
		return nil, refuse("InvalidParameterValue", "For all launch templates, specify $Latest, $Default or both")
	}
	for id, t := range r.world.Templates {
		named := map[string]TemplateVersion{"$Default": t.Versions[0], "$Latest": t.Versions[len(t.Versions)-1]}
		for _, name := range asked {
			all[id+name] = &version{named[name], id}
		}
	}
	return listing[version]{set: "launchTemplateVersionSet", maxPage: 200, fields: func(v *version) []node {
		eni := element("item", text("subnetId", v.SubnetID), texts("groupSet", "groupId", v.InterfaceGroups))
		return []node{text("launchTemplateId", v.templateID), element("launchTemplateData",
			texts("securityGroupIdSet", "item", v.SecurityGroups), element("networkInterfaceSet", eni))}
	}}.serve(r, all)
}

func deleteLaunchTemplate(r *request) ([]node, *refusal) {
	template, err := find(r, r.world.Templates, "LaunchTemplateId", "InvalidLaunchTemplateId.NotFound")
	if err != nil {
		return nil, err
	}
	delete(r.world.Templates, template.ID)
	return []node{element("launchTemplate", text("launchTemplateId", template.ID))}, nil
}
