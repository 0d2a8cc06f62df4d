package aws

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	v1 "k8s.io/api/core/v1"
)

// Options configure [New]. The zero value works on an EC2 instance that is
// tagged for its cluster.
type Options struct {
	// Config holds credentials, endpoints and the HTTP client. Nil means the
	// SDK's default chain. Its retry settings are not used, because ccmkit's
	// limiter must see every throttled request.
	Config *aws.Config
	// EC2 is a configured client to use for EC2, again without its retries.
	// Teardown needs other services too, so with a client and no Config the
	// provider lacks the Resources capability.
	EC2 *ec2.Client

	// Region overrides the region of Config or of the default chain.
	Region string
	// RoleARN is an IAM role to assume for every call.
	RoleARN string
	// SourceARN is sent when assuming RoleARN, for a trust policy that tests
	// aws:SourceArn.
	SourceARN string
	// Endpoints replace the addresses of services.
	Endpoints []Endpoint

	// ClusterID is the NAME in the tag kubernetes.io/cluster/NAME, which marks
	// the cluster's route tables and instances.
	ClusterID string
	// ClusterName is the value of --cluster-name. It stands in for an empty
	// ClusterID, as a request's ClusterName does after it. That flag's default,
	// "kubernetes", says nothing about tags: with no other name, the ID is read
	// from the tags of the instance that this process runs on.
	ClusterName string
	// VPCID confines the search for tagged route tables, and for instances by
	// name, to one VPC.
	VPCID string
	// RouteTableIDs are the tables that receive Pod routes. They need no tag.
	// Empty means every table that is tagged for the cluster.
	RouteTableIDs []string
	// NodeIPFamilies are the families of a Node's addresses, in order. Empty
	// means IPv4 alone.
	NodeIPFamilies []v1.IPFamily
}

// Endpoint replaces the address of one service in one region.
type Endpoint struct {
	// Service is "ec2", "sts", "autoscaling", "elasticloadbalancing",
	// "elasticloadbalancingv2" or "resourcegroupstaggingapi". Letter case and spaces
	// do not matter, and an entry for another service has no effect.
	Service string
	// Region is the region in which the entry applies. Empty means any.
	Region string
	// URL is the address.
	URL string
	// SigningRegion and SigningName, unless empty, replace the region and the
	// service in the requests' signatures.
	SigningRegion, SigningName string
}

func (e Endpoint) isFor(service string) bool {
	return strings.EqualFold(strings.ReplaceAll(e.Service, " ", ""), strings.ReplaceAll(service, " ", ""))
}

// setting is a value that is checked in Options and in a config file alike.
type setting struct {
	field, key string
	valid      func(string) bool
	want       string
}

var (
	regionSetting = setting{"Region", "Region", isRegion, "a region, such as us-east-1"}
	vpcSetting    = setting{"VPCID", "VPC", isVPCID, "a VPC's ID, such as vpc-0a1b2c3d"}
	tableSetting  = setting{"RouteTableIDs", "RouteTableID", isRouteTableID, "a route table's ID, such as rtb-0a1b2c3d"}
	roleSetting   = setting{"RoleARN", "RoleARN", arn.IsARN, "an ARN, such as arn:aws:iam::123456789012:role/ccm"}
	urlSetting    = setting{"Endpoints.URL", "URL", isURL, "a URL, such as https://ec2.example.com"}
	sourceSetting = setting{
		"SourceARN", "SourceARN", arn.IsARN, "an ARN, such as arn:aws:eks:us-east-1:123456789012:cluster/prod",
	}

	isVPCID        = regexp.MustCompile(`^vpc-\w+$`).MatchString
	isRouteTableID = regexp.MustCompile(`^rtb-\w+$`).MatchString
)

// check accepts an empty value, which is one that is not set.
func (s setting) check(name, value string) error {
	if value == "" || s.valid(value) {
		return nil
	}
	return fmt.Errorf("%s is %q; it must be %s", name, value, s.want)
}

var regionSyntax = regexp.MustCompile(`^[a-z0-9]+(-[a-z0-9]+)*$`)

func isRegion(value string) bool { return regionSyntax.MatchString(value) && !isZone(value) }

func isURL(value string) bool {
	u, err := url.Parse(value)
	return err == nil && u.Host != "" && (u.Scheme == "https" || u.Scheme == "http")
}

func (o Options) validate() error {
	var errs []error
	check := func(s setting, value string) { errs = append(errs, s.check(s.field, value)) }
	check(regionSetting, o.Region)
	check(vpcSetting, o.VPCID)
	check(roleSetting, o.RoleARN)
	check(sourceSetting, o.SourceARN)
	for _, id := range o.RouteTableIDs {
		check(tableSetting, id)
	}
	if slices.Contains(o.RouteTableIDs, "") {
		errs = append(errs, errors.New("RouteTableIDs has an empty entry; remove it"))
	}
	for _, e := range o.Endpoints {
		check(urlSetting, e.URL)
		if e.Service == "" || e.URL == "" {
			errs = append(errs, errors.New("an entry of Endpoints lacks its Service or its URL; set both"))
		}
	}
	for i, family := range o.NodeIPFamilies {
		if family != v1.IPv4Protocol && family != v1.IPv6Protocol || slices.Contains(o.NodeIPFamilies[:i], family) {
			errs = append(errs, fmt.Errorf("NodeIPFamilies is %q; name IPv4, IPv6 or both, once each", o.NodeIPFamilies))
			break
		}
	}
	if o.EC2 != nil && o.RoleARN != "" {
		errs = append(errs, errors.New("RoleARN cannot apply to the client in EC2; "+
			"pass Config instead, or assume the role in that client"))
	}
	return errors.Join(errs...)
}
