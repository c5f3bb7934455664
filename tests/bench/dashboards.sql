-- name: ten joins
select zone, department, tier, shift, sum(paid) revenue, sum(paid - cost) profit, count(*) lines
from sales s
join days d on d.day_id = s.day_id
join times t on t.time_id = s.time_id
join items i on i.item_id = s.item_id
join categories k on k.category_id = i.category_id
join brands b on b.brand_id = i.brand_id
join stores st on st.store_id = s.store_id
join customers c on c.customer_id = s.customer_id
join households h on h.household_id = c.household_id
join addresses a on a.address_id = c.address_id
join regions r on r.region_id = a.region_id
where d.year >= 2021 and h.dependants < 6 and st.format <> 'outlet' and b.maker <> 'maker 3'
group by zone, department, tier, shift
order by zone, department, tier, shift;

-- name: dimensions first
select state, brand, medium, sum(quantity) units, sum(paid) revenue
from regions r, addresses a, customers c, households h, brands b, items i, promotions p, stores st,
     times t, days d, sales s
where r.region_id = a.region_id and a.address_id = c.address_id and h.household_id = c.household_id
  and b.brand_id = i.brand_id and s.customer_id = c.customer_id and s.item_id = i.item_id
  and s.promotion_id = p.promotion_id and s.store_id = st.store_id and s.time_id = t.time_id
  and s.day_id = d.day_id and d.quarter = 4 and b.maker in ('maker 1', 'maker 2', 'maker 50')
  and h.status = 'married' and t.hour between 8 and 19
group by state, brand, medium
order by revenue desc, state, brand, medium
limit 100;

-- name: selective last
select customer, city, store, item, sum(paid) revenue
from sales s
join customers c on c.customer_id = s.customer_id
join addresses a on a.address_id = c.address_id
join stores st on st.store_id = s.store_id
left join promotions p on p.promotion_id = s.promotion_id
left join returns x on x.ticket = s.ticket and x.item_id = s.item_id
join items i on i.item_id = s.item_id
join categories k on k.category_id = i.category_id
join days d on d.day_id = s.day_id
where k.category = 'category 42' and d.weekday = 'Sunday' and x.refund is null
  and coalesce(p.medium, 'none') <> 'tv'
group by customer, city, store, item
order by revenue desc, customer, store, item
limit 100;

-- name: two facts
select state, department, count(*) returned, sum(refund) refunds, sum(paid) revenue
from regions r, stores st, customers c, addresses a, categories k, items i, days sold, days back,
     returns x, sales s
where r.region_id = st.region_id and a.region_id = r.region_id and c.address_id = a.address_id
  and s.customer_id = c.customer_id and s.store_id = st.store_id and s.item_id = i.item_id
  and i.category_id = k.category_id and x.ticket = s.ticket and x.item_id = s.item_id
  and sold.day_id = s.day_id and back.day_id = x.day_id and sold.year = 2022 and back.month > 3
group by state, department
order by state, department;

-- name: rollup
select year, quarter, department, category, format, sum(paid) revenue, sum(quantity) units,
       avg(cost) mean_cost, max(paid) most, count(*) lines
from sales s join days d using (day_id) join items i using (item_id)
join categories k using (category_id) join stores st using (store_id)
group by rollup (year, quarter, department, category, format)
order by year nulls first, quarter nulls first, department nulls first, category nulls first,
         format nulls first;

-- name: cube
select tier, carrier, medium, weekday, grouping(medium) all_media, sum(paid) revenue, count(*) lines
from web_sales w join customers c using (customer_id) join carriers using (carrier_id)
left join promotions p using (promotion_id) join days d using (day_id)
group by cube (tier, carrier, medium, weekday)
order by tier nulls first, carrier nulls first, all_media, medium nulls first, weekday nulls first;

-- name: distinct counts
select zone, month, count(distinct customer_id) customers, count(distinct item_id) items,
       count(distinct ticket) tickets, sum(paid) revenue
from sales s join stores st using (store_id) join regions r using (region_id)
join days d using (day_id)
where year = 2023
group by zone, month
order by zone, month;

-- name: distinct rollup
select department, colour, count(distinct customer_id) customers, count(distinct order_id) orders,
       sum(paid) revenue
from web_sales w join items i using (item_id) join categories k using (category_id)
join days d using (day_id)
where year in (2022, 2023)
group by rollup (department, colour)
order by department nulls first, colour nulls first;

-- name: ranks
select * from (
  select state, department, brand, sum(paid) revenue,
         rank() over (partition by state, department order by sum(paid) desc) place,
         sum(sum(paid)) over (partition by state) of_state
  from sales s, items i, brands b, categories k, stores st, regions r, days d
  where s.item_id = i.item_id and i.brand_id = b.brand_id and i.category_id = k.category_id
    and s.store_id = st.store_id and st.region_id = r.region_id and s.day_id = d.day_id
    and d.year between 2020 and 2021
  group by state, department, brand
) ranked
where place <= 3
order by state, department, place, brand;

-- name: year over year
with yearly as (
  select c.customer_id, customer, year, 'store' channel, sum(paid - cost) profit
  from customers c, sales s, days d
  where c.customer_id = s.customer_id and s.day_id = d.day_id
  group by c.customer_id, customer, year
  union all
  select c.customer_id, customer, year, 'web' channel, sum(paid - cost) profit
  from customers c, web_sales w, days d
  where c.customer_id = w.customer_id and w.day_id = d.day_id
  group by c.customer_id, customer, year
)
select s1.customer, s2.profit in_store, w2.profit on_web
from yearly s1, yearly s2, yearly w1, yearly w2
where s1.customer_id = s2.customer_id and s1.customer_id = w1.customer_id
  and s1.customer_id = w2.customer_id and s1.channel = 'store' and s2.channel = 'store'
  and w1.channel = 'web' and w2.channel = 'web' and s1.year = 2021 and s2.year = 2022
  and w1.year = 2021 and w2.year = 2022 and w2.profit - w1.profit > s2.profit - s1.profit
order by on_web desc, s1.customer
limit 100;

-- name: month over month
with monthly as (
  select category, store, year * 12 + month as period, sum(paid) revenue
  from sales s join days d using (day_id) join items i using (item_id)
  join categories k using (category_id) join stores st using (store_id)
  where year >= 2022
  group by category, store, year * 12 + month
)
select this.category, this.store, this.period, this.revenue, earlier.revenue as month_before,
       later.revenue as month_after
from monthly this
join monthly earlier on earlier.category = this.category and earlier.store = this.store
  and earlier.period = this.period - 1
join monthly later on later.category = this.category and later.store = this.store
  and later.period = this.period + 1
where this.revenue > (select 2 * avg(revenue) from monthly)
order by this.revenue - earlier.revenue desc, this.category, this.store, this.period
limit 100;

-- name: exists
select status, income_band, count(*) customers, min(born) oldest
from customers c, households h, addresses a, regions r
where c.household_id = h.household_id and c.address_id = a.address_id and a.region_id = r.region_id
  and r.zone = 'zone 2'
  and exists (select 1 from sales s, days d where s.customer_id = c.customer_id
              and s.day_id = d.day_id and d.year = 2022 and d.quarter < 4)
  and not exists (select 1 from web_sales w, days d where w.customer_id = c.customer_id
                  and w.day_id = d.day_id and d.year = 2022 and d.quarter = 1)
group by status, income_band
order by status, income_band;

-- name: in
select store, weekday, sum(paid) revenue, count(*) lines
from sales s join stores st using (store_id) join days d using (day_id)
join customers c using (customer_id)
where c.born < 1990
  and s.item_id in (select item_id from items where colour = 'pink' and list_price > 150)
  and s.customer_id in (select customer_id from returns group by customer_id having sum(refund) > 1500)
group by store, weekday
order by store, weekday;

-- name: all channels
select channel, department, year, sum(amount) amount, count(*) lines
from (
  select 'store' channel, day_id, item_id, paid amount from sales
  union all select 'web', day_id, item_id, paid from web_sales
  union all select 'returns', day_id, item_id, -refund from returns
) f, categories k, items i, days d
where f.item_id = i.item_id and i.category_id = k.category_id and f.day_id = d.day_id
  and i.colour in ('red', 'blue') and d.month = 12
group by grouping sets ((channel, department, year), (channel, year), (department), ())
order by channel nulls first, department nulls first, year nulls first;
