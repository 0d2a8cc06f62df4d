package awsserver

import "cmp"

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

// AddLaunchTemplate returns a new template's ID.
func (s *Server) AddLaunchTemplate(tags Tags) string {
	defer s.lock()()
	id := s.newID("lt")
	s.world.Templates[id] = &plain{id, tags}
	return id
}

func (s *Server) launchMember(group *Group) *Instance {
	return s.launch(&Instance{SubnetID: group.SubnetID, SecurityGroups: group.SecurityGroups, Tags: group.InstanceTags.With(Tags{groupTag: group.Name})})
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
			text("AutoScalingGroupName", g.Name), text("VPCZoneIdentifier", g.SubnetID), g.Tags.members(), texts("TargetGroupARNs", "member", g.TargetGroups),
			when(g.TemplateID != "", element("LaunchTemplate", text("LaunchTemplateId", g.TemplateID))), when(g.Deleting, text("Status", "Delete in progress")),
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
	return listing[plain]{set: "launchTemplates", maxPage: 200, fields: func(t *plain) []node {
		return []node{text("launchTemplateId", t.ID), text("launchTemplateName", "template-"+t.ID), t.Tags.set()}
	}}.serve(r, r.world.Templates)
}

func deleteLaunchTemplate(r *request) ([]node, *refusal) {
	template, err := find(r, r.world.Templates, "LaunchTemplateId", "InvalidLaunchTemplateId.NotFound")
	if err != nil {
		return nil, err
	}
	delete(r.world.Templates, template.ID)
	return []node{element("launchTemplate", text("launchTemplateId", template.ID))}, nil
}
