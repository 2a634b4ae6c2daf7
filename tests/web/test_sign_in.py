"""Signing in and out in a browser, at a real OpenID provider."""

import pytest
from fastapi import FastAPI
from playwright.async_api import expect

from tests.front_ends.programs import support
from tests.support import entries, serving as working, until
from tests.web.browser import button
from tests.web.calls import hosting
from tests.web.provider import agent, provider as provider, realm as realm
from threadline.testing import call
from threadline.web import create_app

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.mark.store("postgresql")
async def test_people_sign_in_act_by_their_rank_and_tenant_and_sign_out(browser, env, realm, model, sid):
    model.script = [call("write_off"), "Written off."]
    async with working(support) as client, await browser.new_context() as context:
        session = client.session(sid, support, labels={"tenant": "acme"})
        await session.send("Write it off")
        app, page = FastAPI(), await context.new_page()
        app.mount("/team", create_app(client=client, token="sesame", oidc=realm.oidc(labels={"tenant": "org"})))
        context.set_default_timeout(60_000)

        async def sign_in(account):
            await page.get_by_role("link", name="Sign in with your account").click()
            await page.get_by_label("Account").fill(account)  # it is asked each time, though the provider remembers
            await button(page, "Go on").click()

        async def sign_out():
            """And a copy of the cookie is dead too."""
            copy = {"Cookie": "; ".join(f"{each['name']}={each['value']}" for each in await context.cookies(wanted))}
            async with agent() as http:
                assert (await http.get(f"{url}/team/", headers=copy)).status_code == 200
                await button(page, "Sign out").click()
                await expect(page).to_have_title("Sign in · threadline")
                assert (await http.get(f"{url}/team/", headers=copy)).status_code == 401
            await page.goto(wanted)

        async with hosting(app) as url:
            await page.goto(wanted := f"{url}/team/session?id={sid}")
            await sign_in("nobody")
            await expect(page.get_by_role("alert")).to_contain_text("nobody@example.com has no role")
            await sign_in("gil")
            await expect(page.locator("#visitor")).to_have_text("gil@example.com · operator · globex")
            await expect(page.locator("#problem")).to_contain_text("There is no session")
            await sign_out()

            await sign_in("dana")
            await expect(page).to_have_url(wanted)
            await expect(page.locator("#who")).to_have_count(0)
            await button(page, "Approve").click()
            (decided,) = await until(lambda: entries(session, "decided"))
            assert (decided.by, decided.verified, "finance" in decided.roles) == ("dana@example.com", True, True)
            other = await context.new_page()
            await other.goto(f"{url}/team/?token=sesame")
            await other.close()
            await expect(page.locator("#visitor")).to_have_count(0)  # it would no longer act as dana
            await sign_out()

            await page.get_by_label("Token").fill("sesame ")
            await button(page, "Sign in").click()
            await expect(page.get_by_label("Acting as")).to_be_visible()
            await sign_out()
            await page.close()
