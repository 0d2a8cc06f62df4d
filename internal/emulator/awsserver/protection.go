package awsserver

import "strconv"

func describeBalancerAttributes(r *request) ([]node, *refusal) {
	b, err := find(r, r.world.Balancers, "LoadBalancerArn", "LoadBalancerNotFound")
	if err != nil {
		return nil, err
	}
	return []node{element("Attributes",
		element("member", text("Key", "deletion_protection.enabled"), text("Value", strconv.FormatBool(b.Protected))))}, nil
}
