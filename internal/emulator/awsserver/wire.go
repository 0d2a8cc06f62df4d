package awsserver

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
)

// request is one call, with the world that it sees. The server is locked.
type request struct {
	*Server
	world *world
	form  url.Values
}

type handler func(*request) ([]node, *refusal)

type service struct {
	// prefix is the service's name in IAM.
	prefix  string
	actions map[string]handler
}

// services is keyed by API version, which alone tells the two ELB APIs apart.
var services = map[string]service{
	"2016-11-15": {"ec2", map[string]handler{
		"DescribeInstances":               describeInstances,
		"DescribeInstanceTypes":           describeInstanceTypes,
		"DescribeInstanceAttribute":       describeInstanceAttribute,
		"DescribeSpotInstanceRequests":    describeSpotRequests,
		"StopInstances":                   stopInstance,
		"DescribeInstanceTopology":        describeTopology,
		"DescribeAvailabilityZones":       describeZones,
		"ModifyInstanceAttribute":         modifyInstance,
		"TerminateInstances":              terminateInstances,
		"DescribeLaunchTemplates":         describeLaunchTemplates,
		"DescribeLaunchTemplateVersions":  describeTemplateVersions,
		"DeleteLaunchTemplate":            deleteLaunchTemplate,
		"DescribeRouteTables":             describeRouteTables,
		"DeleteRouteTable":                deleteRouteTable,
		"DisassociateRouteTable":          disassociateRouteTable,
		"CreateRoute":                     createRoute,
		"ReplaceRoute":                    replaceRoute,
		"DeleteRoute":                     deleteRoute,
		"DescribeVolumes":                 describeVolumes,
		"AttachVolume":                    attachVolume,
		"DetachVolume":                    detachVolume,
		"CreateTags":                      tagVolume,
		"DeleteVolume":                    deleteVolume,
		"DescribeNetworkInterfaces":       describeInterfaces,
		"ModifyNetworkInterfaceAttribute": modifyInterface,
		"DeleteNetworkInterface":          deleteInterface,
		"DescribeSecurityGroups":          describeSecurityGroups,
		"RevokeSecurityGroupIngress":      revoke(false),
		"RevokeSecurityGroupEgress":       revoke(true),
		"DeleteSecurityGroup":             deleteSecurityGroup,
		"DescribeNatGateways":             describeNATs,
		"DeleteNatGateway":                deleteNAT,
		"DescribeAddresses":               describeAddresses,
		"ReleaseAddress":                  releaseAddress,
		"DescribeInternetGateways":        describeGateways,
		"DetachInternetGateway":           detachGateway,
		"DeleteInternetGateway":           deleteGateway,
		"DescribeSubnets":                 describeSubnets,
		"DeleteSubnet":                    deleteSubnet,
		"DescribeVpcs":                    describeVPCs,
		"DeleteVpc":                       deleteVPC,
		"DescribeDhcpOptions":             describeDHCPOptions,
		"DeleteDhcpOptions":               deleteDHCPOptions,

		"DescribeSnapshots":                  describeSnapshots,
		"DeleteSnapshot":                     deleteSnapshot,
		"DescribeImages":                     describeImages,
		"DescribeVpcEndpoints":               describeEndpoints,
		"DeleteVpcEndpoints":                 deleteEndpoints,
		"DescribeEgressOnlyInternetGateways": describeEgressGateways,
		"DeleteEgressOnlyInternetGateway":    deleteEgressGateway,
		"DescribeNetworkAcls":                describeACLs,
		"DeleteNetworkAcl":                   deleteACL,
		"DescribeVpcPeeringConnections":      describePeerings,
		"DeleteVpcPeeringConnection":         deletePeering,
	}},
	"2011-01-01": {"autoscaling", map[string]handler{
		"DescribeAutoScalingGroups": describeGroups,
		"DeleteAutoScalingGroup":    deleteGroup,
	}},
	"2012-06-01": {"elasticloadbalancing", map[string]handler{
		"DescribeLoadBalancers": describeClassicBalancers,
		"DescribeTags":          describeBalancerTags("LoadBalancerNames", "LoadBalancerName"),
		"DeleteLoadBalancer":    deleteBalancer("LoadBalancerName"),
	}},
	"2015-12-01": {"elasticloadbalancing", map[string]handler{
		"DescribeLoadBalancers": describeBalancers,
		"DescribeTargetGroups":  describeTargetGroups,
		"DescribeTags":          describeBalancerTags("ResourceArns", "ResourceArn"),
		"DeleteLoadBalancer":    deleteBalancer("LoadBalancerArn"),
		"DeleteTargetGroup":     deleteTargetGroup,

		"DescribeLoadBalancerAttributes": describeBalancerAttributes,
	}},
	"2011-06-15": {"sts", map[string]handler{
		"GetCallerIdentity": func(*request) ([]node, *refusal) { return []node{text("Account", Account)}, nil },
		"AssumeRole": func(r *request) ([]node, *refusal) {
			seconds, _ := strconv.Atoi(r.form.Get("DurationSeconds"))
			expiry := time.Now().Add(cmp.Or(time.Duration(seconds)*time.Second, time.Hour))
			return []node{element("Credentials", text("AccessKeyId", RoleAccessKey), text("SecretAccessKey", "secret"),
				text("SessionToken", "token"), text("Expiration", expiry.UTC().Format(time.RFC3339)))}, nil
		},
	}},
}

// values returns the list prefix.1, prefix.2 and so on.
func (r *request) values(prefix string) []string {
	var values []string
	for i := 1; r.form.Has(prefix + "." + strconv.Itoa(i)); i++ {
		values = append(values, r.form.Get(prefix+"."+strconv.Itoa(i)))
	}
	return values
}

// find returns what a parameter names, or EC2's error for an unknown ID.
func find[T any](r *request, m map[string]*T, param, code string) (*T, *refusal) {
	id := r.form.Get(param)
	if id == "" {
		return nil, refuse("MissingParameter", "The request must contain the parameter %s", param)
	}
	if m[id] == nil {
		return nil, refuse(code, "The ID '%s' does not exist", id)
	}
	return m[id], nil
}

type refusal struct {
	status        int
	code, message string
}

func refuse(code, format string, args ...any) *refusal {
	return &refusal{http.StatusBadRequest, code, fmt.Sprintf(format, args...)}
}

func dependencyViolation(id string) *refusal {
	return refuse("DependencyViolation", "The resource '%s' has dependencies and cannot be deleted.", id)
}

// done is the answer to most of EC2's writes.
func done() ([]node, *refusal) { return []node{flag("return", true)}, nil }

// node is an XML element. One with no name is left out.
type node struct {
	name, text string
	children   []node
}

func element(name string, children ...node) node { return node{name: name, children: children} }

// text leaves an empty value out, as EC2 mostly does.
func text(name, value string) node { return when(value != "", node{name: name, text: value}) }

func flag(name string, value bool) node { return text(name, strconv.FormatBool(value)) }

func number(name string, value int) node { return text(name, strconv.Itoa(value)) }

func when(condition bool, n node) node {
	if !condition {
		return node{}
	}
	return n
}

// set is a list as EC2 writes it.
func set[T any](name string, values []T, fields func(T) []node) node {
	list := element(name)
	for _, value := range values {
		list.children = append(list.children, element("item", fields(value)...))
	}
	return list
}

// members is a list as the other services write it.
func members[T any](name string, values []T, fields func(T) []node) node {
	list := set(name, values, fields)
	for i := range list.children {
		list.children[i].name = "member"
	}
	return list
}

func texts(name, each string, values []string) node {
	list := element(name)
	for _, value := range values {
		list.children = append(list.children, text(each, value))
	}
	return list
}

func (t Tags) set() node {
	return set("tagSet", slices.Sorted(maps.Keys(t)), func(key string) []node {
		return []node{text("key", key), {name: "value", text: t[key]}}
	})
}

func (t Tags) members() node {
	return members("Tags", slices.Sorted(maps.Keys(t)), func(key string) []node {
		return []node{text("Key", key), {name: "Value", text: t[key]}}
	})
}

func (n node) write(b *strings.Builder) {
	if n.name == "" {
		return
	}
	b.WriteString("<" + n.name + ">")
	_ = xml.EscapeText(b, []byte(n.text))
	for _, child := range n.children {
		child.write(b)
	}
	b.WriteString("</" + n.name + ">")
}

func (api service) encode(action string, body []node, err *refusal) (status int, document string) {
	status = http.StatusOK
	id := uuid.NewString()
	var root node
	switch ec2 := api.prefix == "ec2"; {
	case err != nil && ec2:
		status, root = err.status, element("Response",
			element("Errors", element("Error", text("Code", err.code), text("Message", err.message))),
			text("RequestID", id))
	case err != nil:
		status, root = err.status, element("ErrorResponse",
			element("Error", text("Code", err.code), text("Message", err.message)),
			text("RequestId", id))
	case ec2:
		root = element(action+"Response", append(body, text("requestId", id))...)
	default:
		root = element(action+"Response", element(action+"Result", body...), element("ResponseMetadata", text("RequestId", id)))
	}
	var b strings.Builder
	b.WriteString(xml.Header)
	root.write(&b)
	return status, b.String()
}
